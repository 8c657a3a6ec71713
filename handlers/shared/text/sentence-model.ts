// What the files of a sentence-transformers model say. Each key is applied, or rejected by name.
import { existsSync } from 'node:fs'
import { join, posix } from 'node:path'
import { isRecord } from '../../../src/base/core/collections.js'
import {
  anything,
  count,
  flag,
  ignored,
  oneOf,
  oneOrMore,
  text,
  valueType,
} from '../../../src/base/core/values.js'
import { only, pickFields, readFields } from '../../../src/base/formats/fields.js'
import { preview } from '../../../src/base/formats/messages.js'
import { pickJsonFields, readJson, readJsonFields } from '../model-files.js'
import { type PoolingMode, poolingModes } from './pooling.js'

export const poolingKind = oneOrMore(oneOf(...poolingModes))

const modelFile = 'config_sentence_transformers.json'

const modelSchema = {
  prompts: valueType('a map of names to texts', (value) =>
    isRecord(value) && Object.values(value).every((it) => it === null || typeof it === 'string')
      ? new Map(Object.entries(value).map(([name, prompt]) => [name, String(prompt ?? '')]))
      : undefined,
  ),
  default_prompt_name: text,
  __version__: ignored,
  requirements: ignored,
  keep_in_fp32_modules: ignored,
  // It is for comparing vectors, which the client does.
  similarity_fn_name: ignored,
}

/** The keys that only one kind of model has. */
const schemas = {
  vectors: {
    ...modelSchema,
    model_type: oneOf('SentenceTransformer'),
    truncate_dim: count,
    activation_fn: only(),
  },
  scores: {
    ...modelSchema,
    model_type: oneOf('CrossEncoder', 'SentenceTransformer'),
    truncate_dim: only(),
    activation_fn: text,
  },
}

/** In the order in which sentence-transformers looks for them. */
const transformerFiles = 'bert roberta distilbert camembert albert xlm-roberta xlnet'
  .split(' ')
  .map((family) => `sentence_${family}_config.json`)

const transformerSchema = {
  max_seq_length: count,
  do_lower_case: flag,
  transformer_task: oneOf('feature-extraction', 'sequence-classification'),
  modality_config: anything,
  processing_kwargs: anything,
  processor_kwargs: anything,
  tokenizer_args: anything,
  query_length: only(),
  document_length: only(),
  query_expansion: only(),
  tokenizer_name_or_path: only(),
  // These chose how the weights were loaded, which the export has settled.
  model_args: ignored,
  model_kwargs: ignored,
  config_args: ignored,
  config_kwargs: ignored,
  backend: ignored,
  unpad_inputs: ignored,
  module_output_name: ignored,
}

/** A text never meets these. */
const otherMedia = { image: ignored, audio: ignored, video: ignored }

/** The older form of a pooling config has a flag per mode. Their vectors are joined in this order. */
const modesByFlag = {
  pooling_mode_cls_token: 'cls',
  pooling_mode_max_tokens: 'max',
  pooling_mode_mean_tokens: 'mean',
  pooling_mode_mean_sqrt_len_tokens: 'mean_sqrt_len_tokens',
  pooling_mode_weightedmean_tokens: 'weightedmean',
  pooling_mode_lasttoken: 'lasttoken',
} as const

const poolingSchema = {
  pooling_mode: poolingKind,
  include_prompt: flag,
  ...Object.fromEntries(Object.keys(modesByFlag).map((key) => [key, flag])),
  embedding_dimension: ignored,
  word_embedding_dimension: ignored,
}

export interface Module {
  /** The class's short name, or the whole name of one that is not the library's. */
  readonly kind: string
  readonly path: string
  readonly configFile: string
}

/** A class of PyTorch, and the key that names it. */
interface StatedActivation {
  readonly name: string
  readonly source: string
}

export type SentenceModel = ReturnType<typeof readSentenceModel>

/** Reads sentence-transformers' files, if any. Only a model that `gives` `vectors` has pooling; any other gives `scores`. */
export function readSentenceModel(modelDir: string, gives: keyof typeof schemas) {
  const schema = schemas[gives]
  const saved = readJsonFields(modelDir, modelFile, schema)
  const { prompts = new Map<string, string>(), default_prompt_name: promptName } = saved
  if (promptName !== undefined && !prompts.has(promptName)) {
    throw new Error(
      `${modelFile}: default_prompt_name is ${preview(promptName)}, which is not among its prompts.`,
    )
  }
  const modules = readModules(modelDir)
  const { outputKey, ...transformer } = readTransformer(modelDir, modules?.[0]?.path ?? '')
  const poolingFile =
    modules?.findLast(({ kind }) => kind === 'Pooling')?.configFile ?? '1_Pooling/config.json'
  const others = modules?.filter((module) => !isApplied(modelDir, module)) ?? []
  return {
    ...transformer,
    prompts,
    prompt: promptName === undefined ? undefined : prompts.get(promptName),
    dimensions: saved.truncate_dim as number | undefined,
    activation: gives === 'scores' ? activationIn(modelDir, saved.activation_fn) : undefined,
    /** Undefined if the model has no modules.json. */
    modules,
    outputKey,
    /** Those that no handler applies by itself, such as Dense. */
    otherModules: others,
    /** The pooling config's name. The file may be missing. */
    poolingFile,
    ...readPooling(modelDir, poolingFile),
  }
}

/** Rejects what only the ONNX graph could apply. `output` is the one that an export of the whole model has. */
export function rejectOtherModules(
  { outputKey, otherModules }: SentenceModel,
  output: string,
  applied: readonly Module[] = [],
): void {
  const others = otherModules.filter((it) => !applied.includes(it))
  const leftToGraph = [...outputKey, ...others.map(({ kind }) => `modules.json lists ${kind}`)]
  if (leftToGraph.length === 0) return
  throw new Error(
    `${leftToGraph.join(', and ')}, which this handler cannot apply. Export the whole model, with a ${output} output.`,
  )
}

function readModules(modelDir: string): Module[] | undefined {
  const modules = readJson(modelDir, 'modules.json')
  if (modules === undefined) return undefined
  if (!Array.isArray(modules)) throw new Error('modules.json must be a list of modules.')
  const source = 'A module in modules.json'
  const schema = { type: text, path: text, idx: ignored, name: ignored, kwargs: ignored }
  return modules.map((module) => {
    const { type, path = '' } = readFields(source, module, schema)
    if (!type) throw new Error(`${source} has no type.`)
    if (path.split(/[\\/]/).includes('..')) throw new Error(`${source} has a path with "..".`)
    const kind = type.replace(/^sentence_transformers\.(.*\.)?/, '')
    return { kind, path, configFile: posix.join(path, 'config.json') }
  })
}

function isApplied(modelDir: string, { kind, path, configFile }: Module): boolean {
  // Dropout does nothing once a model is trained.
  if (kind !== 'Normalize') return ['Transformer', 'Pooling', 'Dropout'].includes(kind)
  const schema = { module_input_name: text, module_output_name: text }
  const names = path === '' ? {} : readJsonFields(modelDir, configFile, schema)
  return Object.values(names).every((name) => name === 'sentence_embedding')
}

function readTransformer(modelDir: string, folder: string) {
  const name =
    [folder, '']
      .flatMap((it) => transformerFiles.map((file) => posix.join(it, file)))
      .find((it) => existsSync(join(modelDir, it))) ?? 'sentence_bert_config.json'
  const file = readJsonFields(modelDir, name, transformerSchema)
  const tokenizerKey = file.tokenizer_args === undefined ? 'processor_kwargs' : 'tokenizer_args'
  const tokenizer = readFields(`${tokenizerKey} in ${name}`, file[tokenizerKey], {
    model_max_length: count,
    truncation_side: oneOf('left', 'right'),
    padding_side: ignored,
    trust_remote_code: ignored,
    use_fast: ignored,
  })
  const calls = readFields(`processing_kwargs in ${name}`, file.processing_kwargs, {
    text: anything,
    common: anything,
    ...otherMedia,
  })
  const [forText, forAll] = (['text', 'common'] as const).map((key) =>
    readFields(`processing_kwargs.${key} in ${name}`, calls[key], {
      max_length: count,
      truncation: only(true, 'longest_first'),
      padding: ignored,
      pad_to_multiple_of: ignored,
      return_tensors: ignored,
    }),
  )
  const modalities = readFields(`modality_config in ${name}`, file.modality_config, {
    text: anything,
    message: only(),
    ...otherMedia,
  })
  const { method_output_name: output } = readFields(`modality_config in ${name}`, modalities.text, {
    method: only('forward'),
    method_output_name: text,
  })
  const isStandard = output === undefined || ['last_hidden_state', 'logits'].includes(output)
  return {
    maxLength:
      forAll?.max_length ??
      forText?.max_length ??
      tokenizer.model_max_length ??
      file.max_seq_length,
    side: tokenizer.truncation_side,
    lowerCase: file.do_lower_case ?? false,
    outputKey: isStandard ? [] : [`${name} has the method_output_name ${output}`],
  }
}

function readPooling(modelDir: string, name: string) {
  const content = readJson(modelDir, name)
  const file = readFields(name, content, poolingSchema)
  const flagged = Object.entries(modesByFlag)
    .filter(([key]) => Reflect.get(file, key))
    .map(([, mode]) => mode)
  const pooling: PoolingMode[] = file.pooling_mode ?? (flagged.length > 0 ? flagged : ['mean'])
  return {
    pooling: content === undefined ? undefined : pooling,
    poolsPrompt: file.include_prompt ?? true,
  }
}

/** Each version of sentence-transformers has had its own place for it. The newest counts. */
function activationIn(modelDir: string, saved: unknown): StatedActivation | undefined {
  const config = pickJsonFields(modelDir, 'config.json', {
    sentence_transformers: anything,
    sbert_ce_default_activation_function: text,
  })
  const section = 'sentence_transformers in config.json'
  const { activation_fn } = pickFields(section, config.sentence_transformers, {
    activation_fn: text,
  })
  const places = Object.entries({
    [`${modelFile}: activation_fn`]: saved,
    [`${section}: activation_fn`]: activation_fn,
    'config.json: sbert_ce_default_activation_function':
      config.sbert_ce_default_activation_function,
  })
  const [source, name] = places.find(([, it]) => it !== undefined) ?? []
  return source === undefined ? undefined : { source, name: String(name) }
}

/** What `byClass` has for the stated activation. Throws if it has nothing. */
export function chooseActivation<Name>(
  stated: StatedActivation | undefined,
  byClass: Readonly<Record<string, Name>>,
): Name | undefined {
  if (stated === undefined) return undefined
  const name = /^torch\.nn\.(?:.*\.)?(\w+)$/.exec(stated.name)?.[1] ?? ''
  if (Object.hasOwn(byClass, name)) return byClass[name]
  throw new Error(
    `${stated.source} is ${preview(stated.name)}, which this handler cannot apply to this model. It can apply PyTorch's ${Object.keys(byClass).join(', ')}. Export the model with its activation and give the handler setting "activation: none".`,
  )
}
