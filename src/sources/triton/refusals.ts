import { fieldError, shorten, type TextMessage } from '../../formats/text-message.js'
import { exportAdvice } from '../../onnx/stand-ins.js'

const ownHandler = 'Remove it, and do that work in a handler.'

/** The keys without which a model would answer differently, each with the way round. */
const refusedKeys = {
  ensemble_scheduling: 'Write its steps as a workflow, and move this folder out of the repository.',
  sequence_batching:
    'Remove it, keep the state in a handler, and set sequenceBatching in model-config.yaml.',
  batch_input: ownHandler,
  batch_output: ownHandler,
  model_operations: 'Export the model with the standard operators of ONNX, and remove this key.',
  model_repository_agents: "Do the agents' work before the server starts, and remove this key.",
}

const onnxNames = { backend: 'onnxruntime', platform: 'onnxruntime_onnx' }

/** Throws if the config describes a model that would not answer here as it does in Triton. */
export function requireServable(config: TextMessage): void {
  for (const [key, fix] of Object.entries(refusedKeys)) {
    const [field] = config.all(key)
    if (field !== undefined) throw fieldError(field, 'is not supported', fix)
  }
  for (const [key, wanted] of Object.entries(onnxNames)) {
    const [field, given] = [config.one(key), config.text(key)]
    if (field === undefined || given === undefined) continue
    if (Object.values(onnxNames).includes(given)) continue
    const wayRound =
      given === 'python'
        ? 'Rewrite model.py as a Python handler, and pack it with `ortserve archive`.'
        : `${exportAdvice} Then set ${key}: "${wanted}".`
    const fix = /^onnx/i.test(given) ? `Write ${key}: "${wanted}".` : wayRound
    throw fieldError(field, `is "${shorten(given)}", but only ONNX models are served`, fix)
  }
  for (const tensor of [...config.messages('input'), ...config.messages('output')]) {
    requirePlainShape(tensor)
  }
}

function requirePlainShape(tensor: TextMessage): void {
  const ragged = tensor.one('allow_ragged_batch')
  if (ragged !== undefined && tensor.isTrue(ragged.name)) {
    throw fieldError(ragged, 'is not supported', ownHandler)
  }
  const field = tensor.one('reshape')
  const dims = tensor.integers('dims', -1).join(', ')
  const shape = tensor.message('reshape')?.integers('shape', -1).join(', ')
  if (field === undefined || shape === dims) return
  throw fieldError(
    field,
    `of ${shorten(tensor.text('name') ?? 'a tensor')} is not supported`,
    `Callers would see [${shorten(shape ?? '')}] where they expect [${shorten(dims)}]. ` +
      'Remove it once they use the shape of the model, or put a Reshape node in the graph.',
  )
}
