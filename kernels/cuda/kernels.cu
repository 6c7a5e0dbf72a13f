// All kernels, as one image.
#include "kernels/cuda/adapt.cuh"
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/encode.cuh"
#include "kernels/cuda/experts.cuh"
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/probe.cuh"
#include "kernels/cuda/recurrence.cuh"
#include "kernels/cuda/sample.cuh"
