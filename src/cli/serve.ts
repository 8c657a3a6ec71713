// The commands that take the server's config: serve, doctor and config.
import type { Command } from 'commander'
import type { startApp } from '../app.js'
import type { ServerConfig } from '../base/config/server-config.js'
import { ServeError } from '../base/core/errors.js'
import { addConfigFlags, type ConfigFlags, loadConfig } from './config-flags.js'
import { formatFinding } from './doctor/finding.js'
import { addToList } from './flags.js'
import { runServer } from './run-server.js'

const examples = `
Examples:
  ortserve serve model.onnx
  ortserve serve hf://Xenova/all-MiniLM-L6-v2
  ortserve serve resnet.onnx --handler image_classifier --extra-files index_to_name.json
  ortserve serve model.onnx --set inference_address=http://127.0.0.1:9000
  ortserve serve --ts-config config.properties --model-store models --models all`

export function addServeCommand(program: Command): void {
  const command = program.command('serve').description('run the server in the foreground')
  addSourceFlags(command).addHelpText('after', examples).action(serve)
}

async function serve(sources: string[], flags: SourceFlags): Promise<void> {
  await runServer({
    loadConfig: () => loadConfig(flags, sources).then(requireSomethingToServe),
    extras: extrasOf(sources, flags),
  })
}

function requireSomethingToServe(config: ServerConfig): ServerConfig {
  const { load_models, model_snapshot, model_store, load_workflows, enable_model_api } = config
  if ((load_models ?? model_snapshot ?? model_store ?? load_workflows) !== undefined) return config
  if (enable_model_api || config.sagemaker_multi_model || config.job_store) return config
  throw new ServeError(
    'USAGE',
    'There is nothing to serve',
    'Name a model, as in "ortserve serve model.onnx", or give --model-store or --ts-config.',
  )
}

const doctorHelp = `
It exits with 1 if something would stop "ortserve serve" with the same arguments.

Examples:
  ortserve doctor model.onnx
  ortserve doctor --ts-config config.properties`

export function addDoctorCommand(program: Command): void {
  const command = program
    .command('doctor')
    .description('say what will become of each key and archive, and how to mend what does not work')
  addSourceFlags(command).addHelpText('after', doctorHelp).action(doctor)
}

async function doctor(sources: string[], flags: SourceFlags): Promise<void> {
  const { examine } = await import('./doctor/examine.js')
  const failed = new Set<string>()
  for await (const finding of examine(() => loadConfig(flags, sources), extrasOf(sources, flags))) {
    process.stdout.write(`${formatFinding(finding)}\n`)
    if (finding.status === 'fail') failed.add(finding.topic)
  }
  const message = `The server would not start. See: ${[...failed].join(', ')}.`
  if (failed.size > 0) throw new ServeError('INVALID_CONFIG', message)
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

export interface SourceFlags extends ConfigFlags {
  readonly handler?: string
  readonly extraFiles?: readonly string[]
}

const setHint = '$1. Settings go in --set, as in --set inference_address=http://127.0.0.1:9000\n'

/** All that `serve` takes. */
function addSourceFlags(command: Command): Command {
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
    .configureOutput({
      outputError: (text, write) => write(text.replace(/^(error: unknown option .*)\n$/, setHint)),
    })
  return addConfigFlags(command)
}

function extrasOf(
  sources: readonly string[],
  { handler, extraFiles, models = [] }: SourceFlags,
): Parameters<typeof startApp>[1] {
  if ((handler ?? extraFiles) === undefined || sources.length + models.length > 0)
    return { handler, extraFiles }
  throw new ServeError(
    'USAGE',
    '--handler and --extra-files need a model: ortserve serve SOURCE --handler NAME',
  )
}
