// What the files of a sentence-transformers model say about making its vectors.
import { posix } from 'node:path'
import {
  anything,
  count,
  flag,
  oneOf,
  oneOrMore,
  pickFields,
  text,
} from '../../src/formats/fields.js'
import { pickJsonFields, readJson } from '../shared/model-files.js'
import { type PoolingMode, poolingModes } from './pooling.js'

export const poolingKind = oneOrMore(oneOf(...poolingModes))

/** The older form of a pooling config has a flag per mode. Their vectors are joined in this order. */
const modesByFlag = {
  pooling_mode_cls_token: 'cls',
  pooling_mode_max_tokens: 'max',
  pooling_mode_mean_tokens: 'mean',
  pooling_mode_mean_sqrt_len_tokens: 'mean_sqrt_len_tokens',
  pooling_mode_weightedmean_tokens: 'weightedmean',
  pooling_mode_lasttoken: 'lasttoken',
} as const

export interface SentenceModel {
  readonly maxLength: number | undefined
  readonly lowerCase: boolean
  readonly prompt: string | undefined
  /** Undefined if the model has no modules.json. */
  readonly normalize: boolean | undefined
  /** The modules that only the ONNX graph could apply, such as Dense. */
  readonly otherModules: readonly string[]
  /** The pooling config's name. The file may be missing. */
  readonly poolingFile: string
  readonly pooling: readonly PoolingMode[] | undefined
  readonly poolsPrompt: boolean
}

export function readSentenceModel(modelDir: string): SentenceModel {
  const modules = readModules(modelDir)
  const folder = modules?.find(({ kind }) => kind === 'Pooling')?.path ?? '1_Pooling'
  const poolingFile = posix.join(folder, 'config.json')
  const transformer = pickJsonFields(modelDir, 'sentence_bert_config.json', {
    max_seq_length: count,
    do_lower_case: flag,
  })
  const kinds = modules?.map(({ kind }) => kind)
  return {
    maxLength: transformer.max_seq_length,
    lowerCase: transformer.do_lower_case ?? false,
    prompt: readDefaultPrompt(modelDir),
    normalize: kinds?.includes('Normalize'),
    otherModules:
      kinds?.filter((kind) => !['Transformer', 'Pooling', 'Normalize'].includes(kind)) ?? [],
    poolingFile,
    ...readPooling(modelDir, poolingFile),
  }
}

function readModules(modelDir: string): { kind: string; path: string | undefined }[] | undefined {
  const modules = readJson(modelDir, 'modules.json')
  if (modules === undefined) return undefined
  if (!Array.isArray(modules)) throw new Error('modules.json must be a list of modules.')
  return modules.map((module) => {
    const { type, path } = pickFields('A module in modules.json', module, {
      type: text,
      path: text,
    })
    if (!type) throw new Error('A module in modules.json has no type.')
    return { kind: type.slice(type.lastIndexOf('.') + 1), path }
  })
}

function readPooling(modelDir: string, name: string) {
  const content = readJson(modelDir, name)
  const file = pickFields(name, content, { pooling_mode: poolingKind, include_prompt: flag })
  const flagged = Object.entries(modesByFlag)
    .filter(([key]) => pickFields(name, content, { [key]: flag })[key])
    .map(([, mode]) => mode)
  const pooling: PoolingMode[] = file.pooling_mode ?? (flagged.length > 0 ? flagged : ['mean'])
  return {
    pooling: content === undefined ? undefined : pooling,
    poolsPrompt: file.include_prompt ?? true,
  }
}

function readDefaultPrompt(modelDir: string): string | undefined {
  const name = 'config_sentence_transformers.json'
  const { prompts, default_prompt_name: key } = pickJsonFields(modelDir, name, {
    prompts: anything,
    default_prompt_name: text,
  })
  return key && pickFields(`prompts in ${name}`, prompts, { [key]: text })[key]
}
