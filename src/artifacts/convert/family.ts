// What a family of architectures provides, and how it reads config.json.
import { ServeError } from '../../base/core/errors.js'
import { flag, ignored, number } from '../../base/core/values.js'
import { type Fields, only, pickFields, type Schema } from '../../base/formats/fields.js'
import { preview } from '../../base/formats/messages.js'
import type { GraphBuilder } from './builder.js'

export type Config = Readonly<Record<string, unknown>>

/** Adds a model's graphs. `graph` starts one, by its file's name. */
export type Build = (graph: (file?: string) => GraphBuilder) => void

export interface Family {
  /** transformers' `base_model_prefix`. */
  readonly prefix: string
  /** What the names of its classes end in. `Model` has no head. */
  readonly heads: readonly string[]
  /** False for a variant that is left to the exporter. */
  covers?(config: Config): boolean
  /** Checks the config, with no need of the weights. */
  plan(config: Config, head: string): Build
}

const common: Schema = {
  quantization_config: only(),
  compression_config: only(),
  pruned_heads: only({}),
  add_cross_attention: only(false),
  per_layer_config: only({}),
}

/** Any tool may add keys of its own. One whose name has such a word may be about the computation. */
const aboutMaths =
  /(^|_)(act|activation|alibi|attention|attn|bias|bidirectional|causal|clip|eps|epsilon|experts?|gated?|glu|heads?|lora|mlp|moe|multiplier|norm|layernorm|normalize|parallel|positions?|qkv?|residual|rope|rotary|scale|scaling|softcap|softcapping|window)(_|$)/i

/** These have such a word, and only matter to training, to the handler or to which kernel PyTorch runs. */
const inert =
  /drop|^_|^output_|init|implementation|flash|^(summary|pooler|sbert)_|^attention_mode$|^guidance_scale$|^(use_)?(memory_efficient|xformers|sdpa)/

/**
 * Reads the keys of `defaults`, each of its default's type, and those of `schema`. Any other key that
 * may change the results is rejected by name.
 */
export function readConfig<Defaults extends object, Types extends Schema>(
  config: Config,
  defaults: Defaults,
  schema: Types,
): Defaults & Fields<Types> {
  const types = { number, boolean: flag }
  const typed = Object.entries(defaults).map(([key, value]) => [
    key,
    types[typeof value as keyof typeof types],
  ])
  const all: Schema = { ...common, ...Object.fromEntries(typed), ...schema }
  const fields = pickFields('config.json', config, all)
  for (const [key, value] of Object.entries(config)) {
    const isUnknown = !Object.hasOwn(all, key) && aboutMaths.test(key) && !inert.test(key)
    if (isUnknown && value !== null && value !== false) throw unsupported(key, value)
  }
  return { ...defaults, ...fields } as Defaults & Fields<Types>
}

function unsupported(key: string, value: unknown): ServeError {
  return new ServeError(
    'INVALID_MODEL',
    `config.json: ${key} is ${preview(value)}, which is not supported.`,
  )
}

/** A schema for keys that transformers has stopped reading, or that the weights' shapes say too. */
export function unread(keys: string): Schema {
  return Object.fromEntries(keys.split(' ').map((key) => [key, ignored]))
}
