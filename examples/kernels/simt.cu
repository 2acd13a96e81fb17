// D = alpha * A @ B + beta * D, all row-major, with one thread for each element.
__global__ void sgemm(int m, int n, int k, float alpha, const float* a, const float* b, float beta, float* d) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || column >= n) return;
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
    d[row * n + column] = alpha * sum + (beta == 0 ? 0 : beta * d[row * n + column]);
}
