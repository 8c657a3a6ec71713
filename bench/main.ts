import { availableParallelism, cpus } from 'node:os'
import { parseArgs } from 'node:util'
import { measureAgainst } from './baseline.js'
import { measureBurst } from './burst.js'
import { measureCycles, measureModelCount, measureWorkerCost } from './cycles.js'
import { measureFleet } from './fleet.js'
import { measureBodyGrowth } from './growth-bodies.js'
import { measureFileGrowth } from './growth-files.js'
import { measureHub } from './hub.js'
import { measureMemoryBudget } from './memory-budget.js'
import { measureOverload } from './overload.js'
import { runBenchmark } from './run-benchmark.js'
import { measureThroughput } from './throughput.js'
import { measureTransform } from './transform.js'
import { measureMemory, measureNodeCost } from './workflows.js'
import { connections } from './wrk.js'

const parts = {
  models: measureThroughput,
  hub: measureHub,
  nodes: measureNodeCost,
  memory: measureMemory,
  budget: measureMemoryBudget,
  overload: measureOverload,
  cycles: measureCycles,
  count: measureModelCount,
  workers: measureWorkerCost,
  bodies: measureBodyGrowth,
  files: measureFileGrowth,
  transform: measureTransform,
  burst: measureBurst,
  fleet: measureFleet,
}

const { values: flags } = parseArgs({
  options: {
    rounds: { type: 'string', default: '7' },
    seconds: { type: 'string', default: '6' },
    only: { type: 'string' },
    baseline: { type: 'string' },
  },
})

await runBenchmark(async (folder) => {
  const options = { rounds: Number(flags.rounds), seconds: Number(flags.seconds), folder }
  const chosen = Object.entries(parts).filter(([name]) => (flags.only ?? name) === name)
  if (chosen.length === 0) throw new Error(`--only takes one of ${Object.keys(parts).join(', ')}.`)
  console.log(
    `${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}, ${connections} connections.`,
  )
  console.log(`The median (range) of ${options.rounds} interleaved rounds of ${options.seconds} s.`)
  if (flags.baseline !== undefined) await measureAgainst(flags.baseline, options)
  else for (const [, measure] of chosen) await measure(options)
})
