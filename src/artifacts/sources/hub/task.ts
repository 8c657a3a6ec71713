import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { messageOf, ServeError } from '../../../base/core/errors.js'
import type { builtInHandlers } from '../../../base/core/model-package.js'
import { isRecord } from '../../../base/core/records.js'
import { parsePythonJson } from '../../../base/formats/json.js'
import { decodeText } from '../../../base/formats/text.js'
import { isFile, statIfPresent } from '../../archive/paths.js'
import { explainPlaceholder } from '../../onnx/stand-ins.js'
import type { Opening } from '../opening.js'

const largestConfigBytes = 16 * 1024 * 1024

const handlersByTask = new Map<string | undefined, (typeof builtInHandlers)[number]>([
  ['feature-extraction', 'text_embedding'],
  ['sentence-similarity', 'text_embedding'],
  ['text-classification', 'text_classifier'],
  ['text-ranking', 'cross_encoder'],
  ['image-classification', 'image_classifier'],
  ['text-generation', 'text_generation'],
  ['text2text-generation', 'text_generation'],
  ['summarization', 'text_generation'],
  ['translation', 'translation'],
])

export interface HubFolder {
  /** A task by its name on the hub, else the architecture's name, if there is one. */
  readonly task: string | undefined
}

/** Undefined unless the folder has a config.json as transformers or timm writes it. */
export async function readHubFolder(folder: string): Promise<HubFolder | undefined> {
  const config = await readConfig(folder, 'config.json')
  const saved = await readConfig(folder, 'config_sentence_transformers.json')
  const isCrossEncoder = isRecord(saved) && saved.model_type === 'CrossEncoder'
  if (!isRecord(config)) return isCrossEncoder ? { task: 'text-ranking' } : undefined
  if (isRecord(config.pretrained_cfg)) return { task: 'image-classification' }
  if (!isCrossEncoder && (config.architectures ?? config.model_type) === undefined) return undefined

  const [first] = Array.isArray(config.architectures) ? config.architectures : []
  const architecture = typeof first === 'string' ? first : ''
  if (architecture.endsWith('ForSequenceClassification')) {
    // Older versions of sentence-transformers left one of these in a cross-encoder's config.
    const isRanker =
      (config.sbert_ce_default_activation_function ?? config.sentence_transformers) !== undefined
    const classes = isRecord(config.id2label) ? Object.keys(config.id2label).length : undefined
    const ranks = isCrossEncoder ? (classes ?? 1) === 1 : isRanker && classes === 1
    return { task: ranks ? 'text-ranking' : 'text-classification' }
  }
  if (isCrossEncoder) return { task: 'text-ranking' }
  if (architecture.includes('ForImageClassification')) return { task: 'image-classification' }
  if (await isFile(join(folder, 'modules.json'))) return { task: 'sentence-similarity' }
  if (/(ForCausalLM|LMHeadModel)$/.test(architecture)) return { task: 'text-generation' }
  if (architecture.endsWith('T5ForConditionalGeneration')) {
    return { task: 'text2text-generation' }
  }
  const hasNoHead = /(?<!Head|Heads)Model$/.test(architecture)
  if (hasNoHead && (await isFile(join(folder, 'tokenizer.json')))) {
    return { task: 'feature-extraction' }
  }
  return { task: architecture || undefined }
}

async function readConfig(folder: string, name: string): Promise<unknown> {
  const path = join(folder, name)
  const stats = await statIfPresent(path)
  if (!stats?.isFile()) return undefined
  const refuse = (detail: string): ServeError =>
    new ServeError('INVALID_MODEL', `The model's ${name} cannot be read`, detail)
  if (stats.size > largestConfigBytes) {
    throw refuse('It is larger than 16 MiB, the limit. Keep data in files of its own.')
  }
  const bytes = await readFile(path)
  try {
    return parsePythonJson(decodeText(bytes))
  } catch (error) {
    throw refuse(explainPlaceholder(bytes) ?? `${messageOf(error)}. Correct it, or copy it again.`)
  }
}

/** The handler of the first task that has one. With none, the client must bring a handler. */
export function handlerFor(
  tasks: readonly (string | undefined)[],
  { options, shownUrl }: Opening,
): string | undefined {
  const handler = tasks.map((task) => handlersByTask.get(task)).find(Boolean)
  if (handler !== undefined || options.hasHandler) return handler
  const task = tasks.find(Boolean)
  throw new ServeError(
    'INVALID_MODEL',
    task === undefined
      ? `${shownUrl} does not say what task it is for`
      : `No built-in handler serves ${task}, the task of ${shownUrl}`,
    'Give a handler with --handler, or with the handler parameter of the API: a file of your ' +
      'own, or `tensor` to send and receive raw tensors.',
  )
}
