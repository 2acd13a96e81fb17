# The kernel has no edge guards, so hilt pads whatever does not fill its tiles.
version: 1
operations:
  - name: wmma_hgemm_$size
    for_each:
      shape:
        - {size: 64, fragments: 2}
        - {size: 128, fragments: 4}
    opcode: wmma
    layout: {a: row, b: column, d: row}
    precision: {a: f16, b: f16, accumulator: f32, d: f32}
    kernel: {cuda: wmma.cu, entry: hgemm, template: [2], defines: {FRAGMENTS: $fragments}}
    tile: [$size, $size, 16]
    launch: {grid: [tiles_n, tiles_m], block: [128]}
    arguments:
      - struct: [int k, const half* a, int64_t lda, const half* b, int64_t ldb, float alpha, float* d, int64_t ldd]
