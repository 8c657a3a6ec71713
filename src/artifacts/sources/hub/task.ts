// Which task a Hugging Face model is for, and which built-in handler serves it.

import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { isRecord } from '../../../base/core/collections.js'
import { messageOf, ServeError } from '../../../base/core/errors.js'
import { defaultHandler } from '../../../base/core/handler-description.js'
import type { ModelPackage } from '../../../base/core/model-package.js'
import { parsePythonJson } from '../../../base/formats/body.js'
import { decodeText, explainPlaceholder } from '../../../base/formats/text-file.js'
import { builtInHandlers, findBuiltInHandler } from '../../../base/system/built-in-handlers.js'
import { isFile, statIfPresent } from '../../../base/system/files.js'
import type { OpenContext } from '../sources.js'

const maxConfigBytes = 16 * 1024 * 1024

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
  if (isRanker(config, architecture, isCrossEncoder)) return { task: 'text-ranking' }
  const handler = builtInHandlers.find(
    ({ architectures }) => architectures && new RegExp(architectures).test(architecture),
  )
  // sentence-transformers makes an embedding model of anything but a classifier.
  if (handler?.output !== 'classes' && (await isFile(join(folder, 'modules.json'))))
    return { task: 'sentence-similarity' }
  if (handler !== undefined) return { task: handler.tasks[0] }
  const hasNoHead = /(?<!Head|Heads)Model$/.test(architecture)
  for (const name of hasNoHead ? ['tokenizer.json', 'vocab.txt', 'merges.txt'] : [])
    if (await isFile(join(folder, name))) return { task: 'feature-extraction' }
  return { task: architecture || undefined }
}

/** A cross-encoder with several classes is a classifier. */
function isRanker(
  config: Record<string, unknown>,
  architecture: string,
  isCrossEncoder: boolean,
): boolean {
  if (!architecture.endsWith('ForSequenceClassification')) return isCrossEncoder
  const classes = isRecord(config.id2label) ? Object.keys(config.id2label).length : undefined
  if (isCrossEncoder) return (classes ?? 1) === 1
  // Older versions of sentence-transformers left one of these in a cross-encoder's config.
  const mark = config.sbert_ce_default_activation_function ?? config.sentence_transformers
  return mark !== undefined && classes === 1
}

export async function readConfig(folder: string, name: string): Promise<unknown> {
  const path = join(folder, name)
  const stats = await statIfPresent(path)
  if (!stats?.isFile()) return undefined
  const unreadable = (detail: string): ServeError =>
    new ServeError('INVALID_MODEL', `The model's ${name} cannot be read`, detail)
  if (stats.size > maxConfigBytes) {
    throw unreadable('It is larger than 16 MiB, the limit. Keep data in files of its own.')
  }
  const bytes = await readFile(path)
  try {
    return parsePythonJson(decodeText(bytes))
  } catch (error) {
    throw unreadable(
      explainPlaceholder(bytes) ?? `${messageOf(error)}. Correct it, or copy it again.`,
    )
  }
}

/** The handler of the first task that has one. With none, the client must bring a handler. */
export function handlerFor(
  tasks: readonly (string | undefined)[],
  { options, shownUrl }: OpenContext,
): string | undefined {
  const handler = tasks.flatMap((task = '') =>
    builtInHandlers.filter((it) => it.tasks.includes(task)),
  )[0]?.name
  if (handler !== undefined || options.hasHandler) return handler
  const task = tasks.find(Boolean)
  throw new ServeError(
    'INVALID_MODEL',
    task === undefined
      ? `${shownUrl} does not say what task it is for`
      : `No built-in handler serves ${task}, the task of ${shownUrl}`,
    'Give a handler with --handler, or with the handler parameter of the API: a file of your ' +
      `own, \`text_embedding\` for a text model's vectors, or \`${defaultHandler}\` for raw tensors.`,
  )
}

/** The client's handler outranks the model's `own`, unless it was given for several models. */
export function handlerToServe(
  own: string | undefined,
  { options }: OpenContext,
): string | undefined {
  return options.sharesFlags ? (own ?? options.handler) : (options.handler ?? own)
}

/** Only such a handler reads the pooling files of sentence-transformers. */
export function embedsText(handler: string | undefined): boolean {
  const { input, output } = findBuiltInHandler(handler) ?? {}
  return input === 'text' && output === 'embedding'
}

/** It reads a model's hidden states, whatever head the model was saved with. */
export function takesNoHead(handler: string | undefined): boolean {
  return findBuiltInHandler(handler)?.exportTask?.endsWith('feature-extraction') ?? false
}

/** A guess would give wrong vectors. `config` holds the keys of the model's YAML config. */
export function requireKnownPooling(
  { hub, deniedBaseModel }: ModelPackage,
  handler: string | undefined,
  { handler: settings }: Readonly<Record<string, unknown>>,
): void {
  if (deniedBaseModel === undefined || !embedsText(handler)) return
  if (isRecord(settings) && settings.pooling) return
  throw new ServeError(
    'INVALID_MODEL',
    `${hub?.repo} does not say how to pool its tokens, and its base model ${deniedBaseModel} cannot be read`,
    'Set HF_TOKEN to a token that may read it, or add a model-config.yaml with "handler: {pooling: ...}" by --extra-files.',
  )
}
