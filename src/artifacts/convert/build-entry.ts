// Builds a model's graphs in a process of its own, which keeps the server responsive and its memory small.
import { join } from 'node:path'
import { sum } from '../../base/core/collections.js'
import { runJob } from '../../base/system/child-job.js'
import { planBuild } from './architectures.js'
import { GraphBuilder } from './builder.js'
import { Checkpoint } from './checkpoint.js'
import type { Config } from './family.js'

export interface BuildJob {
  readonly config: Config
  readonly isHeadless: boolean
  readonly source: string
  readonly output: string
}

await runJob<BuildJob>(({ config, isHeadless, source, output }, report) => {
  const plan = planBuild(config, isHeadless)
  if (plan === undefined) throw new Error('The architecture has no graph here.')
  const checkpoint = new Checkpoint(source, plan.prefix)
  const graphs: GraphBuilder[] = []
  plan.build((file = 'model.onnx') => {
    const graph = new GraphBuilder(join(output, file), checkpoint)
    graphs.push(graph)
    return graph
  })
  const total = sum(graphs.map(({ data }) => data.bytes))
  let written = 0
  for (const graph of graphs) {
    graph.write((bytes) => {
      written += bytes
      report(written / total)
    })
  }
})
