"""Each recipe of FP8 training, in the format that Transformer Engine gives it by default."""

RECIPES = {
    "tensorwise": ["--fp8", "hybrid", "--fp8-recipe", "tensorwise"],
    "delayed": ["--fp8", "hybrid", "--fp8-recipe", "delayed"],
    "blockwise": ["--fp8", "e4m3", "--fp8-recipe", "blockwise"],
    "blockwise, FP32 scales": ["--fp8", "e4m3", "--fp8-scales", "fp32", "--fp8-param"],
    "mxfp8": ["--fp8", "e4m3", "--fp8-recipe", "mxfp8"],
}
FULL = "pare in full precision"
