"""Which GEMM serves each precision."""

from potrf.factor.attempts import Precision
from potrf.factor.fp8_gemm import FP8_CAPABILITY, FP8_GEMM
from potrf.factor.panels import CUBLAS_GEMM, PanelGemm
from potrf.factor.triton_gemm import TRITON_GEMM
from potrf.runtime.device import Card


def choose_gemm(card: Card, precision: Precision) -> PanelGemm:
    if precision == "highest":
        return TRITON_GEMM
    return FP8_GEMM if precision == "medium" and card.capability >= FP8_CAPABILITY else CUBLAS_GEMM
