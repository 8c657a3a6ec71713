import { existsSync, statSync } from 'node:fs'
import { type Command, Option } from 'commander'
import type { Entry } from '../config/entries.js'
import type { ServerConfig } from '../config/server-config.js'
import { ServeError } from '../core/errors.js'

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
  return command
    .option('--ts-config <file>', `the config file (default: ${defaultFile}, if there is one)`)
    .option('--model-store <folder>', 'where model archives are kept')
    .option(
      '--workflow-store <folder>',
      'where workflow archives are kept (default: the model store)',
    )
    .option('--models <models...>', 'models to load, each as [NAME=]SOURCE, or "all" of the store')
    .option('--dt, --disable-token-auth', 'let callers in without a token')
    .option('--enable-model-api', 'allow registering and unregistering over HTTP')
    .option('--ncs, --no-config-snapshots', 'neither save nor restore what the API registers')
    .option('--set <key=value>', `set any key of ${defaultFile}; may be repeated`, collect)
    .addOption(hidden('--foreground'))
    .addOption(hidden('--log-config <file>'))
    .addOption(hidden('--cpp-log-config <file>'))
    .addOption(hidden('--ppath, --plugins-path <folder>'))
}

export async function loadConfig(
  flags: ConfigFlags,
  sources: readonly string[] = [],
): Promise<ServerConfig> {
  if (
    flags.modelStore !== undefined &&
    !statSync(flags.modelStore, { throwIfNoEntry: false })?.isDirectory()
  ) {
    throw new ServeError('INVALID_CONFIG', `--model-store directory not found: ${flags.modelStore}`)
  }
  const { loadServerConfig } = await import('../config/server-config.js')
  const named = (flags.models ?? [])
    .flatMap((list) => list.split(','))
    .filter((it) => it.trim() !== '')
  return loadServerConfig({
    file:
      process.env.TS_CONFIG_FILE ||
      flags.tsConfig ||
      (existsSync(defaultFile) ? defaultFile : undefined),
    flags: toEntries(flags),
    env: process.env,
    useVariables: true,
    models: [...sources, ...named.map((it) => it.trim())],
    isQuickStart: sources.length > 0,
  })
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

function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value]
}
