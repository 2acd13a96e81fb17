# A matrix times one or two vectors. The planner turns the product so that those are n.
version: 1
operations:
  - &vector
    name: vector_${type}_${layout}_${m}x2
    for_each:
      types:
        - {type: f16, bits: 16, sums: f32, outputs: [f16, f32], vector: 8, long: 2048, short: 256}
        - {type: bf16, bits: 16, sums: f32, outputs: [bf16, f32], vector: 8, long: 2048, short: 256}
        - &f32 {type: f32, bits: 32, sums: f64, outputs: f32, vector: 4, long: 1024, short: 128}
      shapes: [{m: 4, k: $long}, {m: 32, k: $short}]
      layouts: [{layout: rc, a: row, rows: 1}]
    opcode: simt
    layout: {a: $a, b: column, d: any}
    precision: {a: $type, b: $type, accumulator: $sums, d: $outputs}
    kernel: {python: ../kernels/vector.py, entry: vector, warps: 8, registers: 128}
    architectures: [sm_90a]
    tile: [$m, 2, $k]
    ragged: true
    multiples: {m: $rows, k: $vector}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    limits: {k: 1000000000}
    launch: {grid: [tiles], dependent: true}
    arguments: [a.view, b.view, d.planes, k, k.shift, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: vector_${bits}_${layout}_${m}x2

  # A tile's rows are one cache line, or for a small matrix one sector.
  - <<: *vector
    for_each:
      types: [*f32]
      shapes: [{m: 32, k: 128}, {m: 8, k: 512}]
      layouts: [{layout: cc, a: column, rows: 4}]
