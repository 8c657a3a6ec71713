import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { messageOf, ServeError } from '../core/errors.js'
import { isRecord } from '../core/records.js'
import { decodeText } from '../formats/text.js'
import { confine, statIfPresent } from './paths.js'

export const manifestPath = 'MAR-INF/MANIFEST.json'
export const runtimes = ['python', 'python3', 'LSP'] as const
export const defaultRuntime = 'python'
export const defaultVersion = '1.0'

/** Raise this when an older ortserve would misread the archives that this one writes. */
const formatVersion = 1
/** The release of torch-model-archiver whose manifest this one matches. */
const archiverVersion = '0.12.0'
const largestManifestBytes = 1024 * 1024

/** File names are relative to the archive's root. */
export interface Manifest {
  readonly runtime: string
  readonly modelName: string
  readonly modelVersion: string
  readonly handler?: string | undefined
  readonly serializedFile?: string | undefined
  readonly modelFile?: string | undefined
  readonly requirementsFile?: string | undefined
  readonly configFile?: string | undefined
}

export function formatManifest({ runtime, ...model }: Manifest, now: Date): string {
  const createdOn = now.toISOString().replace(/^(\d+)-(\d+)-(\d+)T([\d:]+).*/, '$3/$2/$1 $4')
  const fields = { createdOn, runtime, model, archiverVersion, ortserveFormat: formatVersion }
  return `${JSON.stringify(fields, null, 2)}\n`
}

/** The manifest of an unpacked archive, or undefined if it has none. */
export async function readManifest(folder: string): Promise<Manifest | undefined> {
  const path = join(folder, manifestPath)
  const stats = await statIfPresent(path)
  if (!stats?.isFile()) return undefined
  if (stats.size > largestManifestBytes) throw unreadable('is larger than 1 MiB.')
  return parseManifest(decodeText(await readFile(path)))
}

function parseManifest(text: string): Manifest {
  const document = parseJson(text)
  if (!isRecord(document)) throw unreadable('must hold a JSON object.')
  if (Number(document.ortserveFormat) > formatVersion) {
    throw new ServeError(
      'INVALID_MODEL',
      `The archive is in format ${document.ortserveFormat}, which needs a newer ortserve`,
      `This version reads format ${formatVersion}. Upgrade it, or archive the model again with it.`,
    )
  }

  const { model } = document
  if (!isRecord(model)) {
    throw invalid('Missing Model entry in manifest file.', 'needs a "model" object.')
  }
  const modelName = textField(model, 'modelName')
  if (modelName === undefined) {
    throw invalid('Model name is not defined.', 'needs a "modelName" inside "model".')
  }
  const givenRuntime = String(document.runtime ?? defaultRuntime).trim()
  const runtime = runtimes.find((name) => name.toLowerCase() === givenRuntime.toLowerCase())
  if (runtime === undefined) {
    throw invalid(
      'Runtime is not defined or invalid.',
      `has the runtime ${JSON.stringify(document.runtime)}. Use one of ${runtimes.join(', ')}.`,
    )
  }
  // The handler may be a built-in name or `module:function`, so it is checked but not tidied.
  fileField(model, 'handler')
  return {
    runtime,
    modelName,
    modelVersion: textField(model, 'modelVersion') ?? defaultVersion,
    handler: textField(model, 'handler'),
    serializedFile: fileField(model, 'serializedFile'),
    modelFile: fileField(model, 'modelFile'),
    requirementsFile: fileField(model, 'requirementsFile'),
    configFile: fileField(model, 'configFile'),
  }
}

function parseJson(text: string): unknown {
  // Read as a number, version 1.10 would become 1.1, and 2.0 would become 2.
  const quoted = text.replace(/("model(?:Version|Name)"\s*:\s*)(\d[\d.]*)(?=\s*[,}])/g, '$1"$2"')
  try {
    return JSON.parse(quoted)
  } catch (error) {
    throw unreadable(`is not valid JSON: ${messageOf(error)}`)
  }
}

function textField(model: Record<string, unknown>, key: string): string | undefined {
  const value = model[key] ?? ''
  if (typeof value !== 'string') throw unreadable(`needs text in "${key}".`)
  return value.trim() || undefined
}

function fileField(model: Record<string, unknown>, key: string): string | undefined {
  const value = textField(model, key)
  if (value === undefined) return undefined
  const name = confine(value)
  if (name) return name
  throw invalid(
    `The manifest's ${key} is outside the archive`,
    `names ${JSON.stringify(value)}. Give a path relative to the archive's root, without "..".`,
  )
}

function unreadable(fault: string): ServeError {
  return invalid('Failed to parse signature.json.', fault)
}

function invalid(message: string, fault: string): ServeError {
  return new ServeError('INVALID_MODEL', message, `${manifestPath} ${fault}`)
}
