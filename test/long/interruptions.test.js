// The searches of `npm test` that kill a transform or drop a loading worker, at more points.
process.env.FUZZ_SCALE ??= '4'

await import('../cli/transform/kills.test.js')
await import('../serving/models/interrupted-loads.test.js')
