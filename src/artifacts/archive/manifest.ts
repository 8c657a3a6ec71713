import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type ErrorCode, messageOf, ServeError } from '../../base/core/errors.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import { isRecord } from '../../base/core/records.js'
import { repeatedKeyIn } from '../../base/formats/body.js'
import { suggest } from '../../base/formats/messages.js'
import { confine } from '../../base/formats/paths.js'
import { decodeText, explainPlaceholder } from '../../base/formats/text-file.js'
import { isFile, statIfPresent } from '../../base/system/files.js'

/** What the manifests of models and of workflows have in common. */
export class ManifestFile {
  constructor(
    /** Relative to the archive's root. */
    readonly path: string,
    private readonly code: ErrorCode,
    /** The release of TorchServe's archiver whose manifest this one matches. */
    private readonly archiverVersion: string,
  ) {}

  format(fields: Fields, now: Date): string {
    const createdOn = now.toISOString().replace(/^(\d+)-(\d+)-(\d+)T([\d:]+).*/, '$3/$2/$1 $4')
    const { archiverVersion } = this
    const document = { createdOn, ...fields, archiverVersion, ortserveFormat: formatVersion }
    return `${JSON.stringify(document, null, 2)}\n`
  }

  /** Undefined if the folder has no such manifest. */
  async read(folder: string): Promise<Fields | undefined> {
    const path = join(folder, this.path)
    const stats = await statIfPresent(path)
    if (!stats?.isFile()) return undefined
    if (stats.size > largestManifestBytes) {
      throw this.#unreadable('is larger than 1 MiB, the limit. Keep data in files of its own.')
    }
    const bytes = await readFile(path)
    const standIn = explainPlaceholder(bytes)
    if (standIn !== undefined) throw this.#unreadable(`is not a manifest. ${standIn}`)
    const document = this.#parseJson(decodeText(bytes))
    if (!isRecord(document)) throw this.#unreadable('must hold a JSON object.')
    const format = typeof document.ortserveFormat === 'object' ? 0 : Number(document.ortserveFormat)
    if (format > formatVersion) {
      throw new ServeError(
        this.code,
        `The archive is in format ${format}, which needs a newer ortserve`,
        `This version reads format ${formatVersion}. Upgrade it, or make the archive again with it.`,
      )
    }
    return document
  }

  /** Other tools add keys of their own, so only one that is meant as one of `keys` is refused. */
  refuseSlips(document: Fields, section: string, keys: readonly string[]): void {
    const fields = document[section] as Fields
    for (const key of Object.keys({ ...document, ...fields })) {
      const meant = suggest(key, keys)
      if (meant === undefined || Object.hasOwn(fields, meant)) continue
      throw this.#unreadable(
        `has "${key}", which sets nothing. Write "${meant}" inside "${section}".`,
      )
    }
  }

  textField(fields: Fields, key: string): string | undefined {
    const value = fields[key] ?? ''
    if (typeof value !== 'string') throw this.#unreadable(`needs text in "${key}".`)
    const text = value.trim()
    if (text.length <= longestField && !/\p{Cc}/u.test(text)) return text || undefined
    throw this.#unreadable(
      `needs one line of at most ${longestField} characters in "${key}". Write a backslash as \\\\.`,
    )
  }

  fileField(fields: Fields, key: string): string | undefined {
    const value = this.textField(fields, key)
    if (value === undefined) return undefined
    const name = confine(value)
    if (name) return name
    throw this.invalid(
      `The manifest's ${key} is outside the archive`,
      `names ${JSON.stringify(value)}. Give a path relative to the archive's root, without "..".`,
    )
  }

  invalid(message: string, fault: string): ServeError {
    return new ServeError(this.code, message, `${this.path} ${fault}`)
  }

  #parseJson(text: string): unknown {
    if (text.includes('\0')) {
      throw this.#unreadable('is not text, or is UTF-16 with no BOM. Save it as UTF-8.')
    }
    // Read as a number, version 1.10 would become 1.1, and 2.0 would become 2.
    const unquoted = /("(?:modelVersion|modelName|workflowName)"\s*:\s*)(\d[\d.]*)(?=\s*[,}])/g
    const json = text.replaceAll('\u00a0', ' ').replace(unquoted, '$1"$2"')
    let document: unknown
    try {
      document = JSON.parse(json)
    } catch (error) {
      throw this.#unreadable(`is not valid JSON: ${messageOf(error).replace(/\s+/g, ' ')}`)
    }
    const repeated = repeatedKeyIn(json)
    if (repeated === undefined) return document
    throw this.#unreadable(`has the key "${repeated}" twice. Keep one of them.`)
  }

  #unreadable(fault: string): ServeError {
    return this.invalid('Failed to parse signature.json.', fault)
  }
}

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

export const workflowManifestPath = 'WAR-INF/MANIFEST.json'

const workflowFile = new ManifestFile(workflowManifestPath, 'INVALID_WORKFLOW', '0.2.15')

/** File names are relative to the archive's root. */
export interface WorkflowManifest {
  readonly workflowName: string
  readonly specFile: string
  readonly handler: string | undefined
}

export function formatWorkflowManifest(workflow: WorkflowManifest, now: Date): string {
  return workflowFile.format({ workflow }, now)
}

/** The manifest of an unpacked workflow archive, or undefined if it has none. */
export async function readWorkflowManifest(folder: string): Promise<WorkflowManifest | undefined> {
  const document = await workflowFile.read(folder)
  if (document === undefined) return undefined
  const { workflow } = document
  if (!isRecord(workflow)) {
    throw workflowFile.invalid(
      'Missing Workflow entry in manifest file.',
      'needs a "workflow" object.',
    )
  }
  const workflowName = workflowFile.textField(workflow, 'workflowName')
  if (workflowName === undefined) {
    throw workflowFile.invalid(
      'Workflow name is not defined.',
      'needs a "workflowName" inside "workflow".',
    )
  }
  const specFile = workflowFile.fileField(workflow, 'specFile')
  if (specFile === undefined) {
    throw workflowFile.invalid(
      'Workflow spec file is not defined.',
      'needs a "specFile" inside "workflow".',
    )
  }
  workflowFile.refuseSlips(document, 'workflow', ['handler'])
  return { workflowName, specFile, handler: workflowFile.fileField(workflow, 'handler') }
}

type Fields = Record<string, unknown>

/** Raise this when an older ortserve would misread the archives that this one writes. */
const formatVersion = 1
const longestField = 1024
const largestManifestBytes = 1024 * 1024

export const usualSpecFile = 'workflow.yaml'

/** The spec of a folder that has no manifest. */
export async function findUsualSpec(folder: string): Promise<string | undefined> {
  for (const name of [usualSpecFile, 'workflow.yml']) {
    if (await isFile(join(folder, name))) return name
  }
  return undefined
}

/** An unpacked model archive stays a model, whatever its files are called. */
export async function isWorkflowFolder(folder: string): Promise<boolean> {
  if (await isFile(join(folder, workflowManifestPath))) return true
  return (await findUsualSpec(folder)) !== undefined && !(await isFile(join(folder, manifestPath)))
}

/** For a message: what an archive may hold as its handler. */
export const handlerEndings = `${scriptExtensions.join(', ')} or .py`

export function isHandlerFile(name: string): boolean {
  return [...scriptExtensions, '.py'].some((ending) => name.endsWith(ending))
}

/** The values of `--archive-format`, each with what it adds to the model's name. */
export const archiveExtensions = {
  default: '.mar',
  'zip-store': '.mar',
  tgz: '.tar.gz',
  'no-archive': '',
} as const

export type ArchiveFormat = keyof typeof archiveExtensions

/** What a format's writer is given: the manifest's text, and paths on disk by entry name. */
export interface Packing {
  readonly manifestPath: string
  readonly manifest: string
  readonly files: ReadonlyMap<string, string>
  readonly signal: AbortSignal | undefined
}
