version: 1
operations:
  - name: simt_sgemm
    layout: {a: row, b: row, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    kernel: {cuda: simt.cu}
    tile: [8, 32, 1]
    launch: {grid: [tiles_n, tiles_m], block: [32, 8]}
    arguments: [m, n, k, alpha, a, b, beta, d]
    ragged: true
    skips_c: true
