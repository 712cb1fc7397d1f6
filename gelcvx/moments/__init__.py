"""From θ to U and its derivatives: linear IV, any function, and sampling designs."""
