import { readdir, readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { requireCompanions } from '../../archive/external-data.js'
import { defaultRuntime } from '../../archive/manifest.js'
import { confine, isFile, isFolder } from '../../archive/paths.js'
import { readHead } from '../../archive/read-file.js'
import { ServeError } from '../../core/errors.js'
import { decodeText } from '../../formats/text.js'
import { fieldError, TextMessage } from '../../formats/text-message.js'
import { parseTextProto, textProtoLimits, textProtoTooLarge } from '../../formats/text-proto.js'
import { explainPlaceholder, exportAdvice } from '../../onnx/stand-ins.js'
import { listNames, onnxFilesAmong } from '../onnx-choice.js'
import type { FoundModel, Opening } from '../opening.js'
import { findUsualConfig } from '../side-files.js'
import { listVersions, tritonConfigName, usualModelName } from './layout.js'
import { requireServable } from './refusals.js'
import { chooseVersions } from './version-policy.js'

export interface TritonFolder {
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
export async function readTritonModel(folder: TritonFolder, opening: Opening): Promise<FoundModel> {
  const configPath = join(folder.path, tritonConfigName)
  const tritonConfigFile = (await isFile(configPath)) ? configPath : undefined
  const config = tritonConfigFile ? await readConfig(tritonConfigFile) : new TextMessage()
  requireServable(config)

  const present = await listVersions(folder.path)
  const [version, ...others] = folder.version
    ? [folder.version]
    : present.length > 0
      ? chooseVersions(config, present)
      : []
  if (version === undefined) {
    throw new ServeError(
      'INVALID_MODEL',
      `${opening.shownUrl} has a ${tritonConfigName}, but no version folder`,
      `Put the model in 1/${usualModelName} beside it. A version is a number with no leading zero.`,
    )
  }
  if (folder.url === undefined && others.length > 0) {
    opening.settings.logger.warn(
      `Only version ${version} of ${opening.shownUrl} is served. For ${listNames(others)}, ` +
        'which its version_policy asks for too, unpack it and serve the folder.',
    )
  }
  const directory = join(folder.path, version)
  const modelFile = await findModelFile(directory, version, config, opening)
  const hasOthers = folder.url !== undefined && others.length > 0
  return {
    directory,
    name: config.text('name') ?? folder.name,
    version,
    runtime: defaultRuntime,
    handler: 'tensor',
    modelFile,
    configFile: (await findUsualConfig(directory)) ?? (await findUsualConfig(folder.path)),
    tritonConfigFile,
    otherVersions: hasOthers ? others.map((other) => `${folder.url}/${other}`) : undefined,
    companions: await requireCompanions(modelFile),
    isBare: false,
    isTriton: true,
  }
}

async function readConfig(path: string): Promise<TextMessage> {
  const isTooLarge = (await stat(path)).size > textProtoLimits.bytes
  const fault = isTooLarge ? textProtoTooLarge : explainPlaceholder(await readHead(path))
  if (fault === undefined) return parseTextProto(decodeText(await readFile(path)), tritonConfigName)
  throw new ServeError('INVALID_CONFIG', `${tritonConfigName}: not a valid model config`, fault)
}

async function findModelFile(
  directory: string,
  version: string,
  config: TextMessage,
  { shownUrl }: Opening,
): Promise<string> {
  const field = config.one('default_model_filename')
  const name = confine(config.text('default_model_filename') ?? usualModelName)
  if (field !== undefined && !name) {
    throw fieldError(field, 'must name a file inside the version folder')
  }
  // A model with external data is a folder of that name.
  const named = name ?? usualModelName
  const file = (await isFolder(join(directory, named))) ? `${named}/${usualModelName}` : named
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
