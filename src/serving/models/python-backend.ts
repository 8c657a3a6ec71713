import { readFile, rm, stat, writeFile } from 'node:fs/promises'
import { basename, join, relative, resolve } from 'node:path'
import { messageOf, ServeError } from '../../base/core/errors.js'
import type { PythonHandler } from '../../base/core/python.js'
import type { ModelSpec } from '../../base/core/servable.js'
import { redactUrlsIn } from '../../base/formats/messages.js'
import { decodeText } from '../../base/formats/text-file.js'
import { parseYaml } from '../../base/formats/yaml.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import { explainUnusable } from '../../base/system/python.js'
import type { TypedValue } from '../../runtime/wire/python.js'
import { spawnOptions } from '../hosts/worker-process.js'
import { PythonWorker } from '../workers/python-worker.js'
import type { Backend, ModelContext } from './backend.js'
import { planPythonDevices } from './devices.js'

/** For a TorchServe handler, which loads its own weights. */
export async function createPythonBackend(
  context: ModelContext,
  { handler, folders }: PythonHandler,
): Promise<Backend> {
  const { spec, python, decodeBodies, maxResponseBytes, hiddenVariables } = context
  const { name, files, settings } = spec
  const weightBytes = files.modelFile === undefined ? 0 : (await stat(files.modelFile)).size
  const { device, warning } = planPythonDevices(settings, context.gpus, context.numberOfGpu)
  if (warning !== undefined) context.logger.warn(warning)
  const { requirementsFile } = files
  const installed =
    requirementsFile !== undefined && python.installsRequirements
      ? await installRequirements(context, requirementsFile)
      : undefined
  const forEveryWorker = {
    modelName: name,
    modelDir: files.directory,
    handler,
    importFolders: [...(installed?.importFolders ?? []), ...folders.slice(1)],
    hasUninstalledRequirements: requirementsFile !== undefined && installed === undefined,
    config: await readTypedConfig(files.configFile),
    configFile: files.configFile,
    manifest: standInManifest(spec),
    isContinuous: settings.continuousBatching,
    isAsync: settings.asyncCommunication,
    limitsImagePixels: python.limitsImagePixels,
    variables: python.variables,
    envelope: python.envelope,
    sequenceHeaders: python.sequenceHeaders,
    metricDefinitions: python.metricDefinitions,
    decodeBodies,
    maxResponseBytes,
  }
  return {
    handlerKind: 'python',
    generates: false,
    weightBytes,
    devices: [device],
    release: async () => installed?.release(),
    sharesSessionOn: () => false,
    isSmall: false,
    createWorker({ providers }, hooks, logger) {
      const forThisWorker = { gpuId: providers[0]?.deviceId, batchSize: hooks.share().batchSize }
      return new PythonWorker(
        { spec: { ...forEveryWorker, ...forThisWorker }, logger, hiddenVariables, ...hooks },
        installed?.interpreter ?? python.interpreter,
        settings.maxWorkerBytes,
      )
    },
  }
}

/** TorchServe makes one for a function node, and `BaseHandler` finds its weights by one. */
function standInManifest({ name, handler, functionName, files }: ModelSpec): object | null {
  if ((functionName ?? files.modelFile) === undefined) return null
  const serializedFile = files.modelFile && relative(files.directory, files.modelFile)
  const model = { modelName: name, modelVersion: files.version, handler, serializedFile }
  return { runtime: files.runtime, model }
}

const pipInstall = [
  '-m',
  'pip',
  'install',
  '--no-input',
  '--disable-pip-version-check',
  '--upgrade',
]
const shownErrorLines = 3

/** Into a folder of its own, so that neither the interpreter nor the model's folder is changed. */
async function installRequirements(context: ModelContext, file: string) {
  const { spec, python, scratch, logger } = context
  const folder = await scratch.makeFolder()
  const release = (): Promise<void> => rm(folder, { recursive: true, force: true })
  const step = <Result>(what: string, work: Promise<Result>): Promise<Result> =>
    work.catch(async (error: unknown) => {
      await release()
      if (context.signal.aborted) throw new ServeError('CANCELLED', 'The install was cut short.')
      throw new ServeError(
        'SETUP_FAILED',
        `${what} failed for model ${spec.name}`,
        messageOf(error),
      )
    })

  logger.info(`Installing ${basename(file)} with pip.`)
  const { useVenv } = spec.settings
  // pip runs in the model's folder, for the wheels that the file names.
  const base = /[/\\]/.test(python.interpreter) ? resolve(python.interpreter) : python.interpreter
  const interpreter = useVenv
    ? await step('Virtual environment creation', makeVenv(context, base, folder))
    : base
  const target = useVenv ? [] : ['--target', folder]
  await step(
    'Custom pip package installation',
    run(context, interpreter, [...pipInstall, ...target, '-r', file]),
  )
  return { interpreter, importFolders: useVenv ? [] : [folder], release }
}

/** It sees the packages of `base`, pip among them, even if that is a virtual environment itself. */
async function makeVenv(context: ModelContext, base: string, folder: string): Promise<string> {
  const interpreter = join(
    folder,
    process.platform === 'win32' ? 'Scripts/python.exe' : 'bin/python',
  )
  const listSites = ['-c', 'import site; print(*site.getsitepackages(), sep="\\n")']
  await run(context, base, ['-m', 'venv', '--system-site-packages', '--without-pip', folder])
  const ownSite = await run(context, interpreter, [
    '-c',
    'import sysconfig; print(sysconfig.get_path("purelib"))',
  ])
  await writeFile(join(ownSite.trim(), 'base.pth'), await run(context, base, listSites))
  return interpreter
}

function run(
  { spec, hiddenVariables, signal }: ModelContext,
  interpreter: string,
  args: readonly string[],
): Promise<string> {
  const { env } = spawnOptions(hiddenVariables)
  return runProgram(interpreter, args, { cwd: spec.files.directory, env, signal }).catch(
    (error: ProgramError) => {
      const cause = redactUrlsIn(error.lastLines(shownErrorLines) || error.message)
      throw new Error(explainUnusable(interpreter, error.code) ?? cause)
    },
  )
}

// A model's YAML config, for an interpreter that has no PyYAML.

/** What PyYAML takes for booleans, besides `true` and `false`. */
const yes = /^(yes|Yes|YES|on|On|ON)$/
const no = /^(no|No|NO|off|Off|OFF)$/
const integer = /^([+-]?\d[\d_]*|0x[\da-fA-F]+|0o[0-7]+)$/

export async function readTypedConfig(path: string | undefined): Promise<TypedValue> {
  if (path === undefined) return { dict: [] }
  const { visit } = await import('yaml')
  const reject = (origin: string, problem: string) =>
    new ServeError('INVALID_CONFIG', origin, problem)
  const { tree } = (await parseYaml(decodeText(await readFile(path)), path, reject)).file
  visit(tree, {
    Scalar(_, node) {
      const { source = '', type, tag } = node
      if (type !== 'PLAIN' || (tag !== undefined && !tag.endsWith(':int'))) return
      if (integer.test(source)) node.value = BigInt(source.replaceAll('_', ''))
      else if (yes.test(source) || no.test(source)) node.value = yes.test(source)
    },
  })
  return typed(tree.toJS({ mapAsMap: true }) ?? new Map())
}

function typed(value: unknown): TypedValue {
  if (value instanceof Map) return { dict: [...value].map(([key, it]) => [typed(key), typed(it)]) }
  if (Array.isArray(value)) return value.map(typed)
  if (typeof value === 'bigint') return { int: String(value) }
  if (typeof value === 'number') return { float: String(value) }
  if (value instanceof Date) return value.toISOString()
  return value as string | boolean | null
}
