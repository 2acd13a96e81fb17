# Products with small tiles, which memory bounds. These copy any layout as it lies, so nothing is ever packed for them.
version: 1
operations:
  - &little
    name: little_${type}_${m}x${n}
    for_each:
      types: &types
        - {type: f16, bits: 16, simt_rows: 4, sums: f32, outputs: [f16, f32], a: a.view, b: b.view}
        - {type: bf16, bits: 16, simt_rows: 4, sums: f32, outputs: [bf16, f32], a: a.view, b: b.view}
        - {type: f32, bits: 32, simt_rows: 2, sums: f64, outputs: f32, a: a.planes, b: b.planes}
        - {type: f64, bits: 64, simt_rows: 2, sums: f64, outputs: f64, a: a.planes, b: b.planes}
      shapes:
        - {m: $simt_rows, n: 4, k: 2, opcode: simt, warps: 4, staging: 56320}
        - {m: 16, n: 8, k: 8, opcode: tensor_op, warps: 4, staging: 56320}
        - {m: 16, n: 16, k: 8, opcode: tensor_op, warps: 4, staging: 56320}
        - {m: 32, n: 16, k: 8, opcode: tensor_op, warps: 8, staging: 114688}
    opcode: $opcode
    layout: {a: any, b: any, c: any, d: row}
    precision: {a: $type, b: $type, accumulator: $sums, d: $outputs}
    kernel: {python: ../kernels/little.py, entry: little, warps: $warps, registers: 128}
    architectures: [sm_90a]
    schedule: batched
    tile: [$m, $n, $k]
    staging: $staging
    ragged: true
    alignment: {a: 1, b: 1, c: 1, d: 1}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, batch: 1000000000}
    launch: {dependent: true}
    arguments: [$a, $b, d.view, m, n, k, batch, box, a.place, b.place, d.place, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: little_${opcode}
    cost: little_${bits}_${m}x${n}

  - <<: *little
    name: deep_${type}_${m}x${n}
    for_each:
      types: *types
      shapes:
        - {m: 4, n: 4, k: 512, opcode: simt, staging: 36864}
        - {m: 16, n: 8, k: 64, opcode: tensor_op, staging: 24576}
        - {m: 16, n: 16, k: 64, opcode: tensor_op, staging: 36864}
        - {m: 32, n: 32, k: 64, opcode: tensor_op, staging: 36864}
    layout: {a: any, b: any, d: any}
    kernel: {python: ../kernels/deep.py, entry: deep, warps: 8, registers: 128, constants: {STAGES: 3}}
    schedule: deep
    launch: {grid: [tiles], dependent: true}
    arguments: [$a, $b, d.planes, k, k.shift, box.depth, a.place, b.place, epilogue]
    summation: deep_${opcode}
    cost: deep_${bits}_${m}x${n}
