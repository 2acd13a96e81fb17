version: 1
operations:
  - name: triton_${type}_${order}
    for_each:
      type: [f16, bf16]
      order: [row, column]
    opcode: tensor_op
    layout: {a: row, b: $order, d: row}
    precision: {a: $type, b: $type, accumulator: f32, d: $type}
    kernel: {python: tiled.py, warps: 8, stages: 3}
    tile: [128, 128, 64]
    launch: {grid: [tiles_m, tiles_n]}
    arguments: [a, b, d, m, n, k, lda, b.row_stride, b.column_stride, ldd]
    ragged: true
    # Told this much, Triton loads 16 bytes at a time. hilt pads or copies what is less regular.
    alignment: {a: 16, b: 16, d: 16}
    multiples: {n: 8, k: 8}
