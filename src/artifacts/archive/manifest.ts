// The manifests of model and workflow archives, as TorchServe's archivers write them.
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { isRecord } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { oneOf } from '../../base/core/values.js'
import { repeatedKeyIn } from '../../base/formats/body.js'
import { explainJsonError } from '../../base/formats/json-errors.js'
import { quoted, suggest } from '../../base/formats/messages.js'
import { confine } from '../../base/formats/paths.js'
import { decodeText } from '../../base/formats/text-file.js'
import { explainUnreadable, findNamed, hintAtMissing, isFile } from '../../base/system/files.js'

export const manifestPath = 'MAR-INF/MANIFEST.json'
export const workflowManifestPath = 'WAR-INF/MANIFEST.json'

/** `archiverVersion` is the release of TorchServe's archiver whose manifest ours matches. */
const kinds = {
  model: { path: manifestPath, code: 'INVALID_MODEL', title: 'Model', archiverVersion: '0.12.0' },
  workflow: {
    path: workflowManifestPath,
    code: 'INVALID_WORKFLOW',
    title: 'Workflow',
    archiverVersion: '0.2.15',
  },
} as const

type Kind = keyof typeof kinds

/** Raise this when an older ortserve would misread the archives that this one writes. */
const formatVersion = 1
const maxManifestBytes = 1024 * 1024
const maxFieldLength = 1024
const maxVersionLength = 200

export const runtimes = ['python', 'python3', 'LSP'] as const
export const defaultRuntime = 'python'
/** What a model has when no manifest says otherwise. */
export const withoutManifest = { version: '1.0', runtime: defaultRuntime, handler: undefined }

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

/** File names are relative to the archive's root. */
export interface WorkflowManifest {
  readonly workflowName: string
  readonly specFile: string
  readonly handler: string | undefined
}

/** The manifest of an unpacked archive, or undefined if it has none. */
export async function readManifest(folder: string): Promise<Manifest | undefined> {
  const manifest = await openManifest(folder, 'model')
  if (manifest === undefined) return undefined
  const { document, text, file, invalid, rejectMisspellings } = manifest
  const modelName = text('modelName')
  if (modelName === undefined)
    throw invalid('needs a "modelName" inside "model".', 'Model name is not defined.')
  const given = document.runtime ?? defaultRuntime
  const runtime = oneOf(...runtimes).parse(given)
  if (runtime === undefined) {
    const problem = `has the runtime ${quoted(typeof given === 'string' ? given : '')}. Use one of ${runtimes.join(', ')}.`
    throw invalid(problem, 'Runtime is not defined or invalid.')
  }
  const modelVersion = text('modelVersion') ?? withoutManifest.version
  if (!isVersion(modelVersion)) {
    const problem = `needs a "modelVersion" of at most ${maxVersionLength} characters, with no slash.`
    throw invalid(problem, `Invalid model version: ${quoted(modelVersion)}`)
  }
  const fileKeys = ['handler', 'serializedFile', 'modelFile', 'requirementsFile', 'configFile']
  rejectMisspellings(['modelVersion', ...fileKeys])
  const files = Object.fromEntries(fileKeys.map((key) => [key, file(key)]))
  // The handler may be a built-in name or `module:function`, so it is checked but not normalized.
  return { runtime, modelName, modelVersion, ...files, handler: text('handler') }
}

export async function readWorkflowManifest(folder: string): Promise<WorkflowManifest | undefined> {
  const manifest = await openManifest(folder, 'workflow')
  if (manifest === undefined) return undefined
  const { text, file, invalid, rejectMisspellings } = manifest
  const workflowName = text('workflowName')
  if (workflowName === undefined)
    throw invalid('needs a "workflowName" inside "workflow".', 'Workflow name is not defined.')
  const specFile = file('specFile')
  if (specFile === undefined)
    throw invalid('needs a "specFile" inside "workflow".', 'Workflow spec file is not defined.')
  rejectMisspellings(['handler'])
  return { workflowName, specFile, handler: file('handler') }
}

/** Gives readers of the fields in the manifest's `model` or `workflow` section. */
async function openManifest(folder: string, kind: Kind) {
  const { path, code, title } = kinds[kind]
  if (!(await isFile(join(folder, path)))) return undefined
  const invalid = (problem: string, message = 'Failed to parse signature.json.') =>
    new ServeError(code, message, `${path} ${problem}`)
  const document = await readJsonObject(join(folder, path), invalid)
  const format = typeof document.ortserveFormat === 'object' ? 0 : Number(document.ortserveFormat)
  if (format > formatVersion) {
    const fix = `This version reads format ${formatVersion}. Upgrade it, or make the archive again with it.`
    throw new ServeError(
      code,
      `The archive is in format ${format}, which needs a newer ortserve`,
      fix,
    )
  }
  const fields = document[kind]
  if (!isRecord(fields))
    throw invalid(`needs a "${kind}" object.`, `Missing ${title} entry in manifest file.`)

  const text = (key: string): string | undefined => {
    const value = fields[key] ?? ''
    if (typeof value !== 'string') throw invalid(`needs text in "${key}".`)
    const line = value.trim()
    if (line.length <= maxFieldLength && !/\p{Cc}/u.test(line)) return line || undefined
    throw invalid(
      `needs one line of at most ${maxFieldLength} characters in "${key}". Write a backslash as \\\\.`,
    )
  }
  const file = (key: string): string | undefined => {
    const value = text(key)
    const name = value && confine(value)
    if (value === undefined || name) return name
    const problem = `names ${JSON.stringify(value)}. Give a path relative to the archive's root, without "..".`
    throw invalid(problem, `The manifest's ${key} is outside the archive`)
  }
  /** Other tools add keys of their own, so only one that is meant as one of `keys` is rejected. */
  const rejectMisspellings = (keys: readonly string[]): void => {
    for (const key of Object.keys({ ...document, ...fields })) {
      const meant = suggest(key, keys)
      if (meant === undefined || Object.hasOwn(fields, meant)) continue
      throw invalid(`has "${key}", which sets nothing. Write "${meant}" inside "${kind}".`)
    }
  }
  return { document, text, file, invalid, rejectMisspellings }
}

async function readJsonObject(path: string, invalid: (problem: string) => Error) {
  const tooLarge = 'It is larger than 1 MiB, the limit. Keep data in files of its own.'
  const problem = await explainUnreadable(path, maxManifestBytes, tooLarge)
  if (problem !== undefined) throw invalid(`is not a manifest. ${problem}`)
  const text = decodeText(await readFile(path))
  if (text.includes('\0')) throw invalid('is not text, or is UTF-16 with no BOM. Save it as UTF-8.')
  // Read as a number, version 1.10 would become 1.1, and 2.0 would become 2.
  const unquoted = /("(?:modelVersion|modelName|workflowName)"\s*:\s*)(\d[\d.]*)(?=\s*[,}])/g
  const json = text.replaceAll('\u00a0', ' ').replace(unquoted, '$1"$2"')
  let document: unknown
  try {
    document = JSON.parse(json)
  } catch (error) {
    throw invalid(`is not valid JSON: ${explainJsonError(json, error)}`)
  }
  const repeated = repeatedKeyIn(json)
  if (repeated !== undefined) throw invalid(`has the key "${repeated}" twice. Keep one of them.`)
  if (!isRecord(document)) throw invalid('must hold a JSON object.')
  return document
}

export function formatManifest({ runtime, ...model }: Manifest, now: Date): string {
  return format('model', { runtime, model }, now)
}

export function formatWorkflowManifest(workflow: WorkflowManifest, now: Date): string {
  return format('workflow', { workflow }, now)
}

function format(kind: Kind, fields: object, now: Date): string {
  const createdOn = now.toISOString().replace(/^(\d+)-(\d+)-(\d+)T([\d:]+).*/, '$3/$2/$1 $4')
  const { archiverVersion } = kinds[kind]
  const document = { createdOn, ...fields, archiverVersion, ortserveFormat: formatVersion }
  return `${JSON.stringify(document, null, 2)}\n`
}

/** The path of the file that the manifest's `key` names. `source` names the archive in the error. */
export async function requireNamedFile(
  kind: Kind,
  folder: string,
  key: string,
  name: string,
  source = `the ${kind}`,
): Promise<string> {
  const found = await findNamed(folder, name)
  if (found !== undefined) return found
  const { path, code } = kinds[kind]
  const fix = `${path} names it as its ${key}. Add the file, or correct the manifest.`
  throw new ServeError(
    code,
    `${name} is missing from ${source}`,
    fix + (await hintAtMissing(folder, name)),
  )
}

/** A version must fit in one segment of a URL, as a name must. */
export function isVersion(text: string): boolean {
  return text.length <= maxVersionLength && /^(?!\.\.?$)[^\p{Cc}/\\]+$/u.test(text)
}

export const defaultSpecFile = 'workflow.yaml'

/** The spec of a folder that has no manifest. */
export async function findDefaultSpec(folder: string): Promise<string | undefined> {
  for (const name of [defaultSpecFile, 'workflow.yml']) {
    if (await isFile(join(folder, name))) return name
  }
  return undefined
}

/** An unpacked model archive stays a model, whatever its files are called. */
export async function isWorkflowFolder(folder: string): Promise<boolean> {
  if (await isFile(join(folder, workflowManifestPath))) return true
  return (
    (await findDefaultSpec(folder)) !== undefined && !(await isFile(join(folder, manifestPath)))
  )
}

/** The values of `--archive-format`, each with what it adds to the model's name. */
export const archiveExtensions = {
  default: '.mar',
  'zip-store': '.mar',
  tgz: '.tar.gz',
  'no-archive': '',
} as const

export type ArchiveFormat = keyof typeof archiveExtensions
