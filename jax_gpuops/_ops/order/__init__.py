"""Order statistics: quantiles, mad_std and sigma clipping."""
