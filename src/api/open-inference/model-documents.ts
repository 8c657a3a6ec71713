// What the Open Inference Protocol and Triton's extensions say of one model, for HTTP and gRPC.
import { ServeError } from '../../base/core/errors.js'
import type { Spent, Usage } from '../../base/core/metrics.js'
import type { ModelStatus, ModelVersion } from '../../base/core/servable.js'
import type { TensorMetadata } from '../../base/core/tensor.js'
import { type Datatype, datatypes } from '../../base/formats/open-inference/datatypes.js'
import type { Listing } from '../../serving/catalog.js'
import { isOnGpu } from '../torchserve/describe.js'

interface TensorDescription {
  readonly name: string
  readonly datatype: Datatype
  readonly shape: readonly number[]
}

export type ModelConfig = ReturnType<typeof configOf>

export function metadataOf(listing: Listing, versions: readonly Listing[]): object {
  return {
    name: listing.target.name,
    versions: versions.flatMap(({ version }) => version ?? []),
    platform: platformOf(listing),
    ...signatureOf(listing),
  }
}

export function configOf(listing: Listing) {
  const { inputs, outputs } = signatureOf(listing)
  const { builtInHandler } = listing.servable.first
  const { settings, batchSize, maxBatchDelayMs, workers } = listing.servable.first.status()
  const hasBatchAxis =
    builtInHandler !== undefined && [...inputs, ...outputs].every(({ shape }) => shape[0] === -1)
  // With a batch size, Triton's `dims` leave the batch axis out.
  const describe = ({ name, datatype, shape }: TensorDescription) => ({
    name,
    data_type: `TYPE_${datatype === 'BYTES' ? 'STRING' : datatype}`,
    dims: shape.slice(hasBatchAxis ? 1 : 0),
  })
  const kind = workers.some(isOnGpu) ? 'KIND_GPU' : 'KIND_CPU'
  return {
    name: listing.target.name,
    platform:
      listing.target.kind === 'model' && builtInHandler ? 'onnxruntime_onnx' : platformOf(listing),
    max_batch_size: hasBatchAxis ? (settings.maxBatchRows ?? batchSize) : 0,
    input: inputs.map(describe),
    output: outputs.map(describe),
    instance_group: [{ kind, count: workers.length }],
    // Its mere presence means that batching is on.
    ...(batchSize > 1 && {
      dynamic_batching: { max_queue_delay_microseconds: Math.round(maxBatchDelayMs * 1000) },
    }),
  }
}

export function statisticsOf({ target, version = '1' }: Listing, usage: Usage): object {
  const { stages } = usage
  const duration = ({ count, ms }: Spent) => ({ count, ns: Math.round(ms * 1e6) })
  return {
    name: target.name,
    // perf_analyzer reads it as a whole number, and looks it up again.
    version: version.replace(/^(\d+)\.0$/, '$1'),
    last_inference: usage.lastAt,
    inference_count: usage.rows,
    execution_count: usage.runs,
    inference_stats: {
      success: duration(stages.succeeded),
      fail: duration(stages.failed),
      queue: duration(stages.queued),
      compute_input: duration(stages.preparing),
      compute_infer: duration(stages.running),
      compute_output: duration(stages.finishing),
      cache_hit: { count: 0, ns: 0 },
      cache_miss: { count: 0, ns: 0 },
    },
    batch_stats: [],
  }
}

function platformOf({ target, servable }: Listing): string {
  if (target.kind === 'workflow') return 'ortserve_workflow'
  const { handlerKind } = servable.first
  if (handlerKind === 'built-in') return 'onnx_onnxv1'
  return handlerKind === 'python' ? 'python' : 'javascript'
}

/** Nothing is known of what a user's handler takes and gives. */
function signatureOf({ servable: { first, last } }: Listing) {
  return {
    inputs: first.builtInHandler ? inputsOf(first) : [],
    outputs: last?.builtInHandler ? outputsOf(last) : [],
  }
}

function inputsOf(model: ModelVersion): TensorDescription[] {
  const { input, textPairs } = model.builtInHandler ?? {}
  if (input === 'tensors') return (loaded(model).inputs ?? []).map(describeTensor)
  const textShape = textPairs === 'required' ? [-1, 2] : [-1]
  return [{ name: 'input', datatype: 'BYTES', shape: input === 'text' ? textShape : [1] }]
}

function outputsOf(model: ModelVersion): TensorDescription[] {
  const name = 'output'
  switch (model.builtInHandler?.output) {
    case 'tensors':
      return (loaded(model).outputs ?? []).map(describeTensor)
    case 'embedding':
      return [
        { name, datatype: 'FP32', shape: [-1, Number(loaded(model).handlerSettings?.dimensions)] },
      ]
    case 'score':
      return [{ name, datatype: 'FP64', shape: [-1] }]
    default:
      return [{ name, datatype: 'BYTES', shape: [-1] }]
  }
}

function loaded(model: ModelVersion): ModelStatus {
  const status = model.status()
  if (status.inputs !== undefined) return status
  const detail = 'Its inputs and outputs are known once a worker has loaded it.'
  throw new ServeError('UNAVAILABLE', `Model ${model.name} has not been loaded yet`, detail)
}

function describeTensor({ name, type, shape }: TensorMetadata): TensorDescription {
  const lengths = shape.map((axis) => (typeof axis === 'number' ? axis : -1))
  return { name, datatype: datatypes[type], shape: lengths }
}
