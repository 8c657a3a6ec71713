// Sample inputs and data sets.

import { readFile } from 'node:fs/promises'
import { basename, posix } from 'node:path'
import { listFolder } from '../../artifacts/archive/file-list.js'
import { isRecord } from '../../base/core/collections.js'
import { messageOf, ServeError } from '../../base/core/errors.js'
import type { FileSources } from '../../base/core/model-package.js'
import { decodeUnicode, parsePythonJson, toJson } from '../../base/formats/body.js'
import { typeOfFile } from '../../base/formats/file-types.js'
import { redactUrl } from '../../base/formats/messages.js'
import { isHiddenOrCache } from '../../base/formats/paths.js'
import { isFolder } from '../../base/system/files.js'
import type { ExampleSource } from './spec.js'

export interface Example {
  /** For messages, such as `rows.jsonl:12`. */
  readonly origin: string
  readonly contentType: string | undefined
  readonly label: unknown
  /** A file is read when it is needed, so a data set of images need not fit in memory. */
  read(): Promise<Uint8Array>
}

export interface Examples {
  readonly all: readonly [Example, ...Example[]]
  release(): Promise<void>
}

export function hasLabel({ label }: Example): boolean {
  return label !== undefined && label !== null
}

const aboutTheData = /^(readme|licen[cs]e)(\.(md|rst|txt))?$/i

export async function openExamples(
  source: ExampleSource,
  key: string,
  files: FileSources,
  signal: AbortSignal,
): Promise<Examples> {
  const opened = typeof source === 'string' ? await files(source, signal) : undefined
  const release = async (): Promise<void> => opened?.release()
  try {
    const [first, ...rest] = opened
      ? await examplesAt(opened.path)
      : [...source].map((item, index) => exampleOf(item, `${key}[${index}]`))
    if (first !== undefined) return { all: [first, ...rest], release }
    throw invalid(`${redactUrl(String(source))} holds no inputs`, `Give ${key} at least one.`)
  } catch (error) {
    await release()
    throw error
  }
}

export async function examplesAt(path: string): Promise<Example[]> {
  if (await isFolder(path)) {
    const files = [...(await listFolder(path))].filter(
      ([name]) => !isHiddenOrCache(posix.basename(name)) && !aboutTheData.test(name),
    )
    // As image data sets are laid out, the subfolder is the label.
    return files.map(([name, file]) =>
      fileExample(file, name, name.includes('/') ? name.split('/')[0] : undefined),
    )
  }
  const name = basename(path)
  if (/\.(jsonl|ndjson|jsonlines)$/i.test(name)) return fromLines(path, readJsonLine)
  if (/\.txt$/i.test(name)) return fromLines(path, exampleOf)
  return [fileExample(path, name, undefined)]
}

async function fromLines(
  path: string,
  read: (line: string, origin: string) => Example,
): Promise<Example[]> {
  const text = decodeUnicode(await readFile(path))
  if (text === undefined) throw invalid(`${basename(path)} is not UTF-8 text`, 'Save it as UTF-8.')
  if (text.includes('\0'))
    throw invalid(`${basename(path)} is not text, or is UTF-16 with no BOM`, 'Save it as UTF-8.')
  return text.split(/\r\n|\r|\n/).flatMap((line, index) =>
    // Files that were joined with cat have a byte order mark at the start of each.
    line.trim() === '' ? [] : read(line.replace(/^\ufeff/, ''), `${basename(path)}:${index + 1}`),
  )
}

function readJsonLine(line: string, origin: string): Example {
  let value: unknown
  try {
    value = parsePythonJson(line.trim())
  } catch (error) {
    throw invalid(
      `${origin} is not valid JSON`,
      `${messageOf(error)}. Put one JSON value on each line.`,
    )
  }
  // Sent as it is written, a body keeps what Python tells apart, such as 1.0 and 1.
  return isLabelled(value) || typeof value === 'string'
    ? exampleOf(value, origin)
    : { ...exampleOf(value, origin), read: async () => Buffer.from(line.trim()) }
}

function isLabelled(item: unknown): item is { input: unknown; label?: unknown } {
  return isRecord(item) && 'input' in item && 'label' in item
}

export function exampleOf(item: unknown, origin: string): Example {
  const { input, label } = isLabelled(item) ? item : { input: item, label: undefined }
  const isText = typeof input === 'string'
  return {
    origin,
    contentType: isText ? 'text/plain; charset=utf-8' : 'application/json',
    // Responses are read with their long numbers rounded, so a label must be too.
    label: typeof label === 'object' ? JSON.parse(toJson(label)) : label,
    read: async () => Buffer.from(isText ? input : toJson(input)),
  }
}

function fileExample(path: string, origin: string, label: unknown): Example {
  return { origin, contentType: typeOfFile(path), label, read: () => readFile(path) }
}

function invalid(message: string, detail: string): ServeError {
  return new ServeError('BAD_REQUEST', message, detail)
}
