# Products with small tiles, which memory bounds. These copy a matrix as it lies, so only a reversed one is packed.
version: 1
operations:
  - &little
    name: little_${type}_${shape}
    for_each:
      types: &narrow
        - {type: f16, bits: 16, sums: f32, outputs: [f16, f32], a: a.view, b: b.view}
        - {type: bf16, bits: 16, sums: f32, outputs: [bf16, f32], a: a.view, b: b.view}
      # Registers and staging together set how many blocks share a multiprocessor: four, six or two.
      shapes:
        - {shape: 4x4, tile: [4, 4, 2], opcode: simt, warps: 4, staging: 56320, registers: 128}
        - {shape: 16x8, tile: [16, 8, 8], opcode: tensor_op, warps: 4, staging: 36864, registers: 80}
        - {shape: 16x16, tile: [16, 16, 8], opcode: tensor_op, warps: 4, staging: 36864, registers: 80}
        - {shape: 32x16, tile: [32, 16, 8], opcode: tensor_op, warps: 8, staging: 114688, registers: 128}
    opcode: $opcode
    layout: {a: any, b: any, c: any, d: row}
    precision: {a: $type, b: $type, accumulator: $sums, d: $outputs}
    kernel: {python: ../kernels/little.py, entry: little, warps: $warps, registers: $registers}
    architectures: [sm_90a]
    schedule: batched
    tile: $tile
    staging: $staging
    ragged: true
    alignment: {a: 1, b: 1, c: 1, d: 1}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, batch: 1000000000}
    launch: {dependent: true}
    arguments: [$a, $b, d.view, m, n, k, batch, box, a.place, b.place, d.place, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: little_${opcode}
    cost: little_${bits}_${shape}

  # With `planes`, these take c64 and c128 as they lie too.
  - <<: *little
    for_each:
      types: &wide
        - {type: f32, bits: 32, sums: f64, outputs: f32, a: a.planes, b: b.planes}
        - {type: f64, bits: 64, sums: f64, outputs: f64, a: a.planes, b: b.planes}
      shapes:
        - {shape: 2x4, tile: [2, 4, 2], opcode: simt, warps: 4, staging: 56320, registers: 128}
        - {shape: 16x8, tile: [16, 8, 8], opcode: tensor_op, warps: 4, staging: 56320, registers: 128}
        - {shape: 16x16, tile: [16, 16, 8], opcode: tensor_op, warps: 4, staging: 56320, registers: 128}
        - {shape: 16x8_large, tile: [16, 8, 8], opcode: tensor_op, warps: 8, staging: 114688, registers: 128}

  - &deep
    <<: *little
    name: deep_${type}_${shape}
    for_each:
      types: *narrow
      shapes: &deep_shapes
        - {shape: 4x4, tile: [4, 4, 512], opcode: simt, staging: 36864}
        - {shape: 16x8, tile: [16, 8, 64], opcode: tensor_op, staging: 24576}
        - {shape: 16x16, tile: [16, 16, 64], opcode: tensor_op, staging: 36864}
        - {shape: 32x32, tile: [32, 32, 64], opcode: tensor_op, staging: 36864}
    layout: {a: any, b: any, d: any}
    kernel: {python: ../kernels/deep.py, entry: deep, warps: 8, registers: 128, constants: {STAGES: 3}}
    schedule: deep
    launch: {grid: [tiles], dependent: true}
    arguments: [$a, $b, d.planes, k, k.shift, box.depth, a.place, b.place, epilogue]
    summation: deep_${opcode}
    cost: deep_${bits}_${shape}

  - <<: *deep
    for_each: {types: *wide, shapes: *deep_shapes}
