version: 1
operations:
  - name: my_sgemm
    opcode: simt
    layout: {a: row, b: row, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    kernel: {cubin: my_sgemm.cubin, entry: sgemm}
    tile: [32, 32, 32]
    launch: {grid: [tiles_n, tiles_m], block: [32, 32]}
    arguments: [m, n, k, alpha, a, b, beta, d]
    priority: 1
