"""Stock layers, rearranged so that TensorFlow's CPU kernels run them faster.

Each rearrangement is an algebraic identity in float32, apart from dropout's random draws, and applies to such
layers in any model.
"""

from tffu.models.kernels.rearranging import rearrange, stock_products

__all__ = ["rearrange", "stock_products"]
