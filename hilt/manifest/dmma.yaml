# f64 and c128 on Hopper's FP64 tensor cores. f32 and c64 are widened onto them, so their products are exact.
version: 1
operations:
  - &dmma
    name: dmma_${type}_${layout}_${m}x${n}
    for_each:
      types:
        - {type: f64, k: 16, vector: 2}
        - {type: f32, k: 32, vector: 4}
      # With K contiguous, one box holds a whole stage. Otherwise a box is square.
      layouts: &layouts
        - {layout: rr, a: row, b: row, a_box: $m, b_box: $k}
        - {layout: rc, a: row, b: column, a_box: $m, b_box: $n}
        - {layout: cr, a: column, b: row, a_box: $k, b_box: $k}
        - {layout: cc, a: column, b: column, a_box: $k, b_box: $n}
      # Small tiles serve batches that write as much as they read. More stages slow those by up to 15%.
      shapes:
        - {m: 128, n: 128, stages: 6}
        - {m: 64, n: 128, stages: 8}
        - {m: 64, n: 64, stages: 6}
        - {m: 32, n: 64, stages: 6}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: row}
    precision: {a: $type, b: $type, accumulator: f64, d: $type}
    kernel: {python: ../kernels/dmma.py, entry: dmma, warps: 8, registers: 168, constants: {STAGES: $stages}}
    architectures: [sm_90a]
    schedule: stream-k
    tile: [$m, $n, $k]
    ragged: true
    multiples: {n: $vector}  # D is stored 16 bytes at a time
    alignment: {a: 16, b: 16, c: 1, d: 16}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: {box: [$a_box, $k], swizzle: 128}
      b: {box: [$b_box, $k], swizzle: 128}
    launch: {dependent: true}
    arguments: [a.map, b.map, a.batches, b.batches, a.conjugate, b.conjugate, m, n, k, k.shift, d.view, epilogue, flags, cut]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: dmma
    cost: dmma_${type}_${m}x${n}

  # A tile has half the columns and half the K of the real one whose work it does.
  - <<: *dmma
    for_each:
      types:
        - {type: c128, k: 8, line: 16, part: 8, vector: 1}
        - {type: c64, k: 16, line: 32, part: 4, vector: 2}
      layouts: *layouts
      shapes:
        - {m: 128, n: 64, stages: 8}
        - {m: 64, n: 32, stages: 6}
        - {m: 32, n: 32, stages: 8}
    precision: {a: $type, b: $type, accumulator: c128, d: $type}
    activations: []
    tensor_maps:
      a: {box: [$a_box, $line], swizzle: 128, element_bytes: $part}
      b: {box: [$b_box, $line], swizzle: 128, element_bytes: $part}
