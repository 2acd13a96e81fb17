// D = alpha * A @ B on the tensor cores, for a row-major A and a column-major B. It takes only whole tiles.
#include <cstdint>
#include <mma.h>

using namespace nvcuda;

struct Params {
    int k;
    const half* a;
    int64_t lda;
    const half* b;
    int64_t ldb;
    float alpha;
    float* d;
    int64_t ldd;
};

// A block has WARPS by WARPS warps, each with FRAGMENTS by FRAGMENTS fragments of 16 by 16.
template <int WARPS>
__global__ void __launch_bounds__(32 * WARPS * WARPS) hgemm(Params p) {
    int warp = threadIdx.x / 32;
    int row = (blockIdx.y * WARPS + warp / WARPS) * 16 * FRAGMENTS;
    int column = (blockIdx.x * WARPS + warp % WARPS) * 16 * FRAGMENTS;

    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[FRAGMENTS][FRAGMENTS];
    for (auto& line : sums)
        for (auto& sum : line) wmma::fill_fragment(sum, 0.0f);

    for (int step = 0; step < p.k; step += 16) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[FRAGMENTS];
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b[FRAGMENTS];
        for (int i = 0; i < FRAGMENTS; ++i) {
            wmma::load_matrix_sync(a[i], p.a + (row + 16 * i) * p.lda + step, p.lda);
            wmma::load_matrix_sync(b[i], p.b + (column + 16 * i) * p.ldb + step, p.ldb);
        }
        for (int i = 0; i < FRAGMENTS; ++i)
            for (int j = 0; j < FRAGMENTS; ++j) wmma::mma_sync(sums[i][j], a[i], b[j], sums[i][j]);
    }

    for (int i = 0; i < FRAGMENTS; ++i)
        for (int j = 0; j < FRAGMENTS; ++j) {
            for (float& x : sums[i][j].x) x *= p.alpha;
            float* corner = p.d + (row + 16 * i) * p.ldd + column + 16 * j;
            wmma::store_matrix_sync(corner, sums[i][j], p.ldd, wmma::mem_row_major);
        }
}
