import type { Command } from 'commander'
import type { ServerConfig } from '../config/server-config.js'
import { ServeError } from '../core/errors.js'
import { addConfigFlags, type ConfigFlags, loadConfig } from './config-flags.js'
import { runServer } from './run-server.js'

interface ServeFlags extends ConfigFlags {
  readonly handler?: string
  readonly extraFiles?: string
}

const examples = `
Examples:
  ortserve serve model.onnx
  ortserve serve hf://Xenova/all-MiniLM-L6-v2
  ortserve serve resnet.onnx --handler image_classifier --extra-files index_to_name.json
  ortserve serve --ts-config config.properties --model-store models --models all`

export function addServeCommand(program: Command): void {
  const command = program
    .command('serve')
    .description('Run the server in the foreground')
    .argument('[sources...]', 'an .onnx file, an archive, a folder, hf://ORG/NAME or a URL')
    .option(
      '--handler <name or file>',
      'a built-in handler, or a JavaScript, TypeScript or Python file',
    )
    .option('--extra-files <files>', 'a comma list of files for the handler, such as its labels')
  addConfigFlags(command).addHelpText('after', examples).action(serve)
}

async function serve(sources: string[], flags: ServeFlags): Promise<void> {
  if (
    (flags.handler ?? flags.extraFiles) !== undefined &&
    sources.length + (flags.models?.length ?? 0) === 0
  ) {
    throw new ServeError(
      'USAGE',
      '--handler and --extra-files need a model: ortserve serve SOURCE --handler NAME',
    )
  }
  const extraFiles = flags.extraFiles
    ?.split(',')
    .map((it) => it.trim())
    .filter((it) => it !== '')
  await runServer({
    loadConfig: () => loadConfig(flags, sources).then(requireSomethingToServe),
    extras: { handler: flags.handler, extraFiles },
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
