// The flags that make up the server's config, and `ortserve config`, which prints the result.

import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { type Command, Option } from 'commander'
import type { Entry } from '../base/config/properties.js'
import type { ServerConfig } from '../base/config/server-config.js'
import { ServeError } from '../base/core/errors.js'
import { isS3Url } from '../base/formats/paths.js'
import { isFolderSync } from '../base/system/files.js'
import type { StartupExtras } from '../control/start-list.js'
import { addToList, collect } from './flags.js'

export interface ConfigFlags {
  readonly tsConfig?: string
  readonly modelStore?: string
  readonly workflowStore?: string
  readonly configSnapshots?: boolean
  readonly models?: readonly string[]
  readonly disableTokenAuth?: boolean
  readonly enableModelApi?: boolean
  readonly logConfig?: string
  readonly cppLogConfig?: string
  readonly pluginsPath?: string
  readonly set?: readonly string[]
}

const defaultFile = 'config.properties'

/** The flags that shape the server's config: `torchserve`'s own, and `--set`. */
export function addConfigFlags(command: Command): Command {
  const hidden = (flags: string): Option => new Option(flags).hideHelp()
  // So that a command line of torchserve's can be given to any command as it is.
  for (const flag of ['--start', '--foreground']) {
    if (!command.options.some(({ long }) => long === flag)) command.addOption(hidden(flag))
  }
  return command
    .option('--ts-config <file>', `the config file (default: ${defaultFile}, if there is one)`)
    .option('--model-store <folder>', 'where model archives are kept')
    .option(
      '--workflow-store <folder>',
      'where workflow archives are kept (default: the model store)',
    )
    .option('--models <models...>', 'models to load, each as [NAME=]SOURCE, or "all" of the store')
    .option('--dt, --disable-token-auth', 'let clients in without a token')
    .option('--enable-model-api', 'allow registering and unregistering over HTTP')
    .option('--ncs, --no-config-snapshots', 'neither save nor restore what the API registers')
    .option('--set <key=value>', `set any key of ${defaultFile}; may be repeated`, collect)
    .addOption(hidden('--log-config <file>'))
    .addOption(hidden('--cpp-log-config <file>'))
    .addOption(hidden('--ppath, --plugins-path <folder>'))
}

export interface SourceFlags extends ConfigFlags, StartupExtras {}

const setHint = '$1. Settings go in --set, as in --set inference_address=http://127.0.0.1:9000\n'

/** The config flags, and the models to serve: all that `serve` takes. */
export function addSourceFlags(command: Command): Command {
  command
    .argument('[sources...]', 'an .onnx file, an archive, a folder, hf://ORG/NAME or a URL')
    .option(
      '--handler <name or file>',
      'a built-in handler, or a JavaScript, TypeScript or Python file',
    )
    .option(
      '--extra-files <files>',
      'a comma list of files for the handler, such as its labels',
      addToList,
    )
    .addOption(new Option('--precision <type>', 'quantize at load').choices(['float32', 'int8']))
    .option('--samples <path>', 'requests to calibrate and check --precision on')
    .configureOutput({
      outputError: (text, write) => write(text.replace(/^(error: unknown option .*)\n$/, setHint)),
    })
  return addConfigFlags(command)
}

export function extrasOf(
  sources: readonly string[],
  { handler, extraFiles, precision, samples, models = [] }: SourceFlags,
): StartupExtras {
  const hasModels = sources.length + models.length > 0
  if (!hasModels && (handler ?? extraFiles) !== undefined) {
    throw new ServeError(
      'USAGE',
      '--handler and --extra-files need a model: ortserve serve SOURCE --handler NAME',
    )
  }
  if (!hasModels && precision !== undefined)
    throw new ServeError(
      'USAGE',
      '--precision needs a model: ortserve serve SOURCE --precision int8',
    )
  if (samples !== undefined && precision !== 'int8')
    throw new ServeError('USAGE', '--samples is for --precision int8')
  return { handler, extraFiles, precision, samples }
}

export function addConfigCommand(program: Command): void {
  const command = program
    .command('config')
    .description('print each setting that "serve" would use, and where it comes from')
  addConfigFlags(command)
    .addHelpText('after', '\nExample:\n  ortserve config --ts-config config.properties')
    .action(printConfig)
}

async function printConfig(flags: ConfigFlags): Promise<void> {
  const { entries, notes } = await loadConfig(flags)
  const rows = entries
    .toSorted((one, other) => one.key.localeCompare(other.key))
    .map(({ key, value, origin }) => `${`${key}=${value}`.padEnd(50)} # ${origin}`)
  const remarks = notes.map(
    ({ level, message }) => `# ${level === 'warn' ? 'Warning' : 'Note'}: ${message}`,
  )
  process.stdout.write(`${[...rows, ...remarks].join('\n')}\n`)
}

export async function loadConfig(
  flags: ConfigFlags,
  sources: readonly string[] = [],
): Promise<ServerConfig> {
  const missing = missingStore(flags)
  if (missing !== undefined) throw new ServeError('INVALID_CONFIG', missing)
  const { loadServerConfig } = await import('../base/config/server-config.js')
  return loadServerConfig({
    file: namedConfigFile(flags) ?? (existsSync(defaultFile) ? defaultFile : undefined),
    defaults: pythonBesideLink(),
    seeksSnapshot: namedConfigFile(flags) === undefined && sources.length === 0,
    flags: toEntries(flags),
    env: process.env,
    useVariables: true,
    models: [...sources, ...(flags.models ?? []).flatMap((list) => addToList(list))],
    isQuickStart: sources.length > 0,
  })
}

/** TorchServe's message, if a store is not there. */
export function missingStore({ modelStore, workflowStore }: ConfigFlags): string | undefined {
  const [flag, folder] =
    Object.entries({ '--model-store': modelStore, '--workflow-store': workflowStore }).find(
      ([, path]) => path !== undefined && !isS3Url(path) && !isFolderSync(path),
    ) ?? []
  return flag && `${flag} directory not found: ${folder}`
}

export function namedConfigFile({ tsConfig }: ConfigFlags): string | undefined {
  return process.env.TS_CONFIG_FILE || tsConfig || undefined
}

/** A link named `torchserve` stands in for that program. */
export function isNamedTorchServe(): boolean {
  return basename(process.argv[1] ?? '') === 'torchserve'
}

/** TorchServe's handlers ran in the environment that it was installed in, on the PATH or not. */
function pythonBesideLink(): Entry[] {
  const value = join(dirname(process.argv[1] ?? ''), 'python3')
  return isNamedTorchServe() && existsSync(value)
    ? [{ key: 'python', value, origin: 'default' }]
    : []
}

function toEntries(flags: ConfigFlags): Entry[] {
  const named: [origin: string, key: string, value: string | boolean | undefined][] = [
    ['--model-store', 'model_store', flags.modelStore],
    ['--workflow-store', 'workflow_store', flags.workflowStore],
    ['--disable-token-auth', 'disable_token_authorization', flags.disableTokenAuth],
    ['--enable-model-api', 'enable_model_api', flags.enableModelApi],
    ['--ncs', 'no_config_snapshots', flags.configSnapshots === false || undefined],
    ['--log-config', 'log_config', flags.logConfig],
    ['--cpp-log-config', 'cpp_log_config', flags.cppLogConfig],
    ['--plugins-path', 'plugins_path', flags.pluginsPath],
  ]
  const given = named.filter(([, , value]) => value !== undefined)
  return [
    ...(flags.set ?? []).map(parseAssignment),
    ...given.map(([origin, key, value]) => ({ key, value: String(value), origin })),
  ]
}

function parseAssignment(assignment: string): Entry {
  const [, key, value] = /^([^=]+)=(.*)$/s.exec(assignment) ?? []
  if (key !== undefined && value !== undefined)
    return { key: key.trim(), value: value.trim(), origin: '--set' }
  throw new ServeError('USAGE', `--set takes KEY=VALUE, not ${JSON.stringify(assignment)}`)
}
