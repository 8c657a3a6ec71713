import type { Command } from 'commander'
import type { ServerConfig } from '../config/server-config.js'
import { ServeError } from '../core/errors.js'
import { loadConfig } from './config-flags.js'
import { runServer } from './run-server.js'
import { addSourceFlags, extrasOf, type SourceFlags } from './source-flags.js'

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
