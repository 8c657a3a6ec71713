// Reads a model in the layout of Triton's repository: `NAME/VERSION/model.onnx`, with a `config.pbtxt`.
import { readdir, readFile } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { findModelConfig, invalidConfig } from '../../base/config/model-config.js'
import { ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { shorten } from '../../base/formats/messages.js'
import { confine, isHiddenOrCache } from '../../base/formats/paths.js'
import { decodeText } from '../../base/formats/text-file.js'
import {
  fieldError,
  parseTextProto,
  TextMessage,
  textProtoLimits,
  textProtoTooLarge,
} from '../../base/formats/text-proto.js'
import { explainUnreadable, isFile, isFolder, statIfPresent } from '../../base/system/files.js'
import { listFolder } from '../archive/file-list.js'
import { defaultRuntime, manifestPath } from '../archive/manifest.js'
import { exportAdvice } from '../onnx/decode.js'
import { listNames, onnxFilesAmong, requireCompanions } from '../onnx/model-files.js'
import type { FoundModel } from './local-model.js'
import type { OpenContext } from './sources.js'

export const tritonConfigName = 'config.pbtxt'
const defaultModelName = 'model.onnx'

const versionName = /^(0|[1-9]\d*)$/

interface TritonFolder {
  /** The folder that holds the version folders. */
  readonly path: string
  /** Unless the config has one. */
  readonly name: string
  /** The version that the source names. Without one, the config's policy chooses. */
  readonly version?: string
  /** The source that names `path`. A folder in an archive has none. */
  readonly url?: string | undefined
}

/** Reads one version of a Triton model folder. */
export async function readTritonModel(
  folder: TritonFolder,
  context: OpenContext,
): Promise<FoundModel> {
  const configPath = join(folder.path, tritonConfigName)
  const tritonConfigFile = (await isFile(configPath)) ? configPath : undefined
  const config = tritonConfigFile ? await readConfig(tritonConfigFile) : new TextMessage()
  requireServable(config)

  const present = await listVersions(folder.path)
  const [version, ...others] = folder.version ? [folder.version] : chooseVersions(config, present)
  if (version === undefined) {
    throw new ServeError(
      'INVALID_MODEL',
      `${context.shownUrl} has a ${tritonConfigName}, but no version folder`,
      `Put the model in 1/${defaultModelName} beside it. A version is a number with no leading zero.`,
    )
  }
  if (folder.url === undefined && others.length > 0) {
    context.settings.logger.warn(
      `Only version ${version} of ${context.shownUrl} is served. For ${listNames(others)}, ` +
        'which its version_policy asks for too, unpack it and serve the folder.',
    )
  }
  const directory = join(folder.path, version)
  const modelFile = await findModelFile(directory, version, config, context)
  const hasOthers = folder.url !== undefined && others.length > 0
  return {
    directory,
    name: config.text('name') ?? folder.name,
    version,
    runtime: defaultRuntime,
    handler: defaultHandler,
    modelFile,
    configFile: (await findModelConfig(directory)) ?? (await findModelConfig(folder.path)),
    tritonConfigFile,
    otherVersions: hasOthers ? others.map((other) => `${folder.url}/${other}`) : undefined,
    companions: await requireCompanions(modelFile),
    isBare: false,
    isTriton: true,
  }
}

async function readConfig(path: string): Promise<TextMessage> {
  const problem = await explainUnreadable(path, textProtoLimits.bytes, textProtoTooLarge)
  if (problem !== undefined) throw invalidConfig(tritonConfigName, problem)
  return parseTextProto(decodeText(await readFile(path)), tritonConfigName)
}

async function findModelFile(
  directory: string,
  version: string,
  config: TextMessage,
  { shownUrl }: OpenContext,
): Promise<string> {
  const field = config.one('default_model_filename')
  const name = confine(config.text('default_model_filename') ?? defaultModelName)
  if (field !== undefined && !name) {
    throw fieldError(field, 'must name a file inside the version folder')
  }
  // A model with external data is a folder of that name.
  const named = name ?? defaultModelName
  const file = (await isFolder(join(directory, named))) ? `${named}/${defaultModelName}` : named
  if (await isFile(join(directory, file))) return join(directory, file)

  const names = await readdir(directory)
  const [other] = onnxFilesAmong(names).filter((it) => it !== named)
  const hasOtherWeights = names.some((it) => /^model\.(pt|plan|savedmodel|graphdef)$/.test(it))
  let fix = 'Put the ONNX file there, or remove that version folder.'
  if (hasOtherWeights) fix = exportAdvice
  if (other)
    fix = `Rename ${other}, or set default_model_filename: "${other}" in ${tritonConfigName}.`
  throw new ServeError('INVALID_MODEL', `Version ${version} of ${shownUrl} has no ${file}`, fix)
}

/** Those of the `present` versions that `version_policy` asks for. Both have the highest first. */
function chooseVersions(config: TextMessage, present: readonly string[]): string[] {
  if (present.length === 0) return []
  const field = config.one('version_policy')
  const policy = config.message('version_policy')
  if (field === undefined || policy === undefined) return present.slice(0, 1)
  const [all, latest, specific] = ['all', 'latest', 'specific'].map((key) => policy.message(key))
  if ([all, latest, specific].filter(Boolean).length > 1) {
    throw fieldError(field, 'has several policies', 'Keep one of all, latest and specific.')
  }
  if (all !== undefined) return [...present]
  if (specific === undefined) return present.slice(0, latest?.integer('num_versions') || 1)

  const wanted = specific.integers('versions').map(String)
  const missing = wanted.find((version) => !present.includes(version))
  if (wanted.length > 0 && missing === undefined) return present.filter((it) => wanted.includes(it))
  throw fieldError(
    field,
    missing === undefined ? 'names no version' : `names version ${missing}, which has no folder`,
    `Choose among ${listNames(present)}, as in specific { versions: [${present[0]}] }.`,
  )
}

const ownHandler = 'Remove it, and do that work in a handler.'

/** The keys without which a model would give other results, each with its workaround. */
const unsupportedKeys = {
  ensemble_scheduling: 'Write its steps as a workflow, and move this folder out of the repository.',
  sequence_batching:
    'Remove it, keep the state in a handler, and set sequenceBatching in model-config.yaml.',
  batch_input: ownHandler,
  batch_output: ownHandler,
  model_operations: 'Export the model with the standard operators of ONNX, and remove this key.',
  model_repository_agents: "Do the agents' work before the server starts, and remove this key.",
}

const onnxNames = { backend: 'onnxruntime', platform: 'onnxruntime_onnx' }

/** Throws if the config describes a model that would not behave here as it does in Triton. */
function requireServable(config: TextMessage): void {
  for (const [key, fix] of Object.entries(unsupportedKeys)) {
    const [field] = config.all(key)
    if (field !== undefined) throw fieldError(field, 'is not supported', fix)
  }
  for (const [key, wanted] of Object.entries(onnxNames)) {
    const [field, given] = [config.one(key), config.text(key)]
    if (field === undefined || given === undefined) continue
    if (Object.values(onnxNames).includes(given)) continue
    const workaround =
      given === 'python'
        ? 'Rewrite model.py as a Python handler, and pack it with `ortserve archive`.'
        : `${exportAdvice} Then set ${key}: "${wanted}".`
    const fix = /^onnx/i.test(given) ? `Write ${key}: "${wanted}".` : workaround
    throw fieldError(field, `is "${shorten(given)}", but only ONNX models are served`, fix)
  }
  for (const tensor of [...config.messages('input'), ...config.messages('output')]) {
    requirePlainShape(tensor)
  }
}

function requirePlainShape(tensor: TextMessage): void {
  const ragged = tensor.one('allow_ragged_batch')
  if (ragged !== undefined && tensor.isTrue(ragged.name)) {
    throw fieldError(ragged, 'is not supported', ownHandler)
  }
  const field = tensor.one('reshape')
  const dims = tensor.integers('dims', -1).join(', ')
  const shape = tensor.message('reshape')?.integers('shape', -1).join(', ')
  if (field === undefined || shape === dims) return
  throw fieldError(
    field,
    `of ${shorten(tensor.text('name') ?? 'a tensor')} is not supported`,
    `Clients would see [${shorten(shape ?? '')}] where they expect [${shorten(dims)}]. ` +
      'Remove it once they use the shape of the model, or put a Reshape node in the graph.',
  )
}

/** The names of a model's version folders, the highest first. */
async function listVersions(folder: string): Promise<string[]> {
  const versions: string[] = []
  for (const name of await readdir(folder)) {
    if (versionName.test(name) && (await isVersionOnly(join(folder, name)))) versions.push(name)
  }
  return versions.sort((one, other) => Number(BigInt(other) - BigInt(one)))
}

/** An unpacked archive stays one, whatever its folder is called. */
async function isVersionOnly(folder: string): Promise<boolean> {
  return (await isFolder(folder)) && !(await isFile(join(folder, manifestPath)))
}

/** Whether it is the `NAME` of `NAME/1/model.onnx`, or is meant to be. */
export async function isTritonFolder(folder: string): Promise<boolean> {
  const names = await readdir(folder)
  if (names.includes('MAR-INF')) return false
  const versions = await listVersions(folder)
  if (names.includes(tritonConfigName)) {
    if (versions.length > 0) return true
    return onnxFilesAmong([...(await listFolder(folder, 1)).keys()]).length === 0
  }
  if (onnxFilesAmong(names).length > 0) return false
  for (const version of versions) {
    if (await statIfPresent(join(folder, version, defaultModelName))) return true
  }
  return false
}

/** Whether it is the `1` of `NAME/1/model.onnx`. */
export async function isVersionFolder(folder: string, store: string | undefined): Promise<boolean> {
  if (!versionName.test(basename(folder)) || !(await isVersionOnly(folder))) return false
  const parent = dirname(folder)
  if (await isFile(join(parent, tritonConfigName))) return true
  // A model of the store, or a Hugging Face export, may just have a number for a name.
  if (parent === store || (await isFile(join(folder, 'config.json')))) return false
  return (await statIfPresent(join(folder, defaultModelName))) !== undefined
}

/** The names of the model folders in a folder that may be a model repository. */
export async function listRepository(folder: string): Promise<string[]> {
  const models: string[] = []
  for (const name of (await readdir(folder)).sort()) {
    if (isHiddenOrCache(name)) continue
    if (await isTritonFolder(join(folder, name)).catch(() => false)) models.push(name)
  }
  return models
}
