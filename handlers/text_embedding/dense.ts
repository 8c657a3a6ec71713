// sentence-transformers' modules that come after the pooling: Dense and Normalize.
import { existsSync } from 'node:fs'
import { join, posix } from 'node:path'
import { count, flag, text } from '../../src/base/core/values.js'
import { only } from '../../src/base/formats/fields.js'
import { readSafetensors } from '../../src/base/formats/safetensors.js'
import { readJsonFields } from '../shared/model-files.js'
import { normalized } from '../shared/text/pooling.js'
import { chooseActivation, type Module } from '../shared/text/sentence-model.js'

type Vector = Float32Array | Float64Array

const activations: Record<string, (x: number) => number> = {
  Identity: (x) => x,
  Tanh: Math.tanh,
  ReLU: (x) => Math.max(0, x),
  Sigmoid: (x) => 1 / (1 + Math.exp(-x)),
}

const schema = {
  in_features: count,
  out_features: count,
  bias: flag,
  activation_function: text,
  module_input_name: only('sentence_embedding'),
  module_output_name: only('sentence_embedding'),
  use_residual: only(false),
}

export function hasDenseWeights(modelDir: string, { kind, path }: Module): boolean {
  return kind === 'Dense' && existsSync(join(modelDir, path, 'model.safetensors'))
}

/** Takes a pooled vector of `width` values through the last Dense module. */
export function loadDense(modelDir: string, modules: readonly Module[], width: number) {
  const steps: ((vector: Vector) => Vector)[] = []
  let size = width
  for (const module of modules.slice(
    0,
    modules.findLastIndex(({ kind }) => kind === 'Dense') + 1,
  )) {
    if (module.kind === 'Normalize') steps.push(normalized)
    if (module.kind !== 'Dense') continue
    const config = readJsonFields(modelDir, module.configFile, schema)
    const name = config.activation_function ?? 'torch.nn.Tanh'
    const source = `${module.configFile}: activation_function`
    const activate = chooseActivation({ name, source }, activations) as (x: number) => number
    const file = posix.join(module.path, 'model.safetensors')
    const tensors = readSafetensors(join(modelDir, file))
    const [matrix, bias] = ['weight', 'bias'].map((it) => tensors.get(`linear.${it}`))
    const [outputs = 0, inputs] = matrix?.dims ?? []
    if (!matrix || inputs !== size || (config.bias !== false && bias?.dims[0] !== outputs))
      throw new Error(`${file} does not hold a linear layer for vectors of ${size} values.`)
    const [weights, biases] = [matrix.read(), config.bias === false ? undefined : bias?.read()]
    steps.push((vector) =>
      Float32Array.from({ length: outputs }, (_, row) => {
        let total = biases?.[row] ?? 0
        for (let at = 0; at < inputs; at++)
          total += (weights[row * inputs + at] as number) * (vector[at] as number)
        return activate(total)
      }),
    )
    size = outputs
  }
  return { size, apply: (pooled: Vector) => steps.reduce((vector, step) => step(vector), pooled) }
}
