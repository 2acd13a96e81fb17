# A built folder of version 1, which every later hilt must open. Its image is ../sgemm.ptx.
version: 1
operations:
  - name: my_sgemm
    opcode: simt
    layout: {a: row, b: row, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    kernel: {built: {compute_70: record.json}}
    tile: [32, 32, 32]
    launch: {grid: [tiles_n, tiles_m]}
    arguments: [m, n, k, alpha, a, b, beta, d]
    priority: 1
