import { isRecord } from '../../base/core/records.js'
import { ManifestFile } from './manifest-file.js'

export const manifestPath = 'MAR-INF/MANIFEST.json'
export const runtimes = ['python', 'python3', 'LSP'] as const
export const defaultRuntime = 'python'
export const defaultVersion = '1.0'

const longestVersion = 200

const file = new ManifestFile(manifestPath, 'INVALID_MODEL', '0.12.0')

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

/** A version must fit in one segment of a URL, as a name must. */
export function isVersion(text: string): boolean {
  return text.length <= longestVersion && /^(?!\.\.?$)[^\p{Cc}/\\]+$/u.test(text)
}

export function formatManifest({ runtime, ...model }: Manifest, now: Date): string {
  return file.format({ runtime, model }, now)
}

/** The manifest of an unpacked archive, or undefined if it has none. */
export async function readManifest(folder: string): Promise<Manifest | undefined> {
  const document = await file.read(folder)
  if (document === undefined) return undefined
  const { model } = document
  if (!isRecord(model)) {
    throw file.invalid('Missing Model entry in manifest file.', 'needs a "model" object.')
  }
  const modelName = file.textField(model, 'modelName')
  if (modelName === undefined) {
    throw file.invalid('Model name is not defined.', 'needs a "modelName" inside "model".')
  }
  const givenRuntime = document.runtime ?? defaultRuntime
  const spelt = typeof givenRuntime === 'string' ? givenRuntime.trim() : ''
  const runtime = runtimes.find((name) => name.toLowerCase() === spelt.toLowerCase())
  if (runtime === undefined) {
    throw file.invalid(
      'Runtime is not defined or invalid.',
      `has the runtime ${JSON.stringify(spelt.slice(0, 80))}. Use one of ${runtimes.join(', ')}.`,
    )
  }
  const modelVersion = file.textField(model, 'modelVersion') ?? defaultVersion
  if (!isVersion(modelVersion)) {
    throw file.invalid(
      `Invalid model version: ${JSON.stringify(modelVersion.slice(0, longestVersion))}`,
      `needs a "modelVersion" of at most ${longestVersion} characters, with no slash.`,
    )
  }
  const fileKeys = ['handler', 'serializedFile', 'modelFile', 'requirementsFile', 'configFile']
  file.refuseSlips(document, 'model', ['modelVersion', ...fileKeys])
  // The handler may be a built-in name or `module:function`, so it is checked but not tidied.
  file.fileField(model, 'handler')
  return {
    runtime,
    modelName,
    modelVersion,
    handler: file.textField(model, 'handler'),
    serializedFile: file.fileField(model, 'serializedFile'),
    modelFile: file.fileField(model, 'modelFile'),
    requirementsFile: file.fileField(model, 'requirementsFile'),
    configFile: file.fileField(model, 'configFile'),
  }
}
