// Quantizes a model's graphs to int8, in a process of its own.
import { basename, dirname, join } from 'node:path'
import { readModel } from '../../artifacts/onnx/graph.js'
import {
  ConvolutionPlan,
  quantizeConvolutions,
} from '../../artifacts/onnx/quantize/convolutions.js'
import { int8Mark, type QuantizeJob } from '../../artifacts/onnx/quantize/job.js'
import { findProducts, quantizeMatrices } from '../../artifacts/onnx/quantize/matrices.js'
import { ModelRewrite } from '../../artifacts/onnx/quantize/rewrite.js'
import { ChannelStatistics, type Statistics } from '../../artifacts/onnx/quantize/statistics.js'
import { ServeError } from '../../base/core/errors.js'
import { elementCount, type Tensors } from '../../base/core/tensor.js'
import { type Report, runJob } from '../../base/system/child-job.js'
import { openWithBinding } from '../onnx/binding.js'
import { NativeGuard } from '../onnx/native-guard.js'
import { listRecorded } from '../onnx/recorded-inputs.js'

const minOpset = 11

/** `axes` has the channel axis of each tensor to measure. */
async function measure(
  model: ModelRewrite,
  source: string,
  axes: ReadonlyMap<string, number>,
  samples: readonly (() => Tensors)[],
  { threads }: QuantizeJob,
  report: Report,
): Promise<Statistics> {
  const statistics = new Map<string, ChannelStatistics>()
  if (samples.length === 0 || axes.size === 0) return statistics
  const config = { 'session.model_external_initializers_file_folder_path': dirname(source) }
  const session = await openWithBinding(
    model.withOutputs([...axes.keys()]),
    { providers: [{ name: 'cpu', options: {} }], threads, usesArena: true, config },
    { guard: new NativeGuard(), flushed: () => undefined },
  )
  for (const [done, read] of samples.entries()) {
    const given = read()
    const inputs = Object.fromEntries(session.inputs.map(({ name }) => [name, given[name]]))
    const outputs = await session.run(inputs as Tensors, [...axes.keys()])
    for (const [name, { data, dims }] of Object.entries(outputs)) {
      const [channels = 1, ...rest] = dims.slice(axes.get(name))
      const seen = statistics.get(name) ?? new ChannelStatistics(channels)
      seen.add(data as Float32Array, elementCount(rest))
      statistics.set(name, seen)
    }
    report((done + 1) / samples.length)
  }
  await session.release()
  return statistics
}

/** False if it has nothing to quantize. */
async function quantize(source: string, job: QuantizeJob, report: Report): Promise<boolean> {
  if (int8Mark[0] in (await readModel(source)).metadata) return false
  const model = new ModelRewrite(source, join(job.output, basename(source)))
  if (model.opset < minOpset) {
    const message = `${basename(source)} has opset ${model.opset}, and int8 needs ${minOpset} or later`
    throw new ServeError('INVALID_MODEL', message, 'Export it again with a later one.')
  }
  const { main } = model
  const samples = listRecorded(source, job.inputs)
  const plan = new ConvolutionPlan(main, model.opset)
  const axes = new Map([
    ...findProducts(main).map(({ node }) => [node.inputs[0] ?? '', -1] as const),
    ...plan.measured.map((name) => [name, 1] as const),
  ])
  const statistics = await measure(model, source, axes, samples, job, (share) =>
    report(0.7 * share),
  )
  const matrices = quantizeMatrices(model, statistics)
  let isChanged = false
  model.write(
    (scope) => {
      // With no samples there are no scales, so convolutions stay as they are.
      const isCalibrated = scope.isMain && samples.length > 0
      const nodes = matrices(
        isCalibrated
          ? {
              ...scope,
              nodes: quantizeConvolutions(model, plan, statistics),
            }
          : scope,
      )
      isChanged ||= nodes.some(({ inputs }) => inputs.some((name) => model.isAdded(name)))
      return nodes
    },
    int8Mark,
    (share) => report(0.7 + 0.3 * share),
  )
  return isChanged
}

await runJob<QuantizeJob>(async (job, report) => {
  const changes: boolean[] = []
  for (const [done, graph] of job.graphs.entries())
    changes.push(await quantize(graph, job, (share) => report((done + share) / job.graphs.length)))
  if (changes.includes(true)) return
  throw new ServeError(
    'INVALID_MODEL',
    `${basename(job.graphs[0] ?? '')} is quantized already, or has no float32 weights that int8 applies to`,
    'Serve it as it is.',
  )
})
