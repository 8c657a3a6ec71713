// `ortserve serve`: runs the server in this process.

import { write } from 'node:fs'
import type { Command } from 'commander'
import type { App, AppOptions } from '../app.js'
import type { ServerConfig } from '../base/config/server-config.js'
import { ServeError } from '../base/core/errors.js'
import { addSourceFlags, extrasOf, loadConfig, type SourceFlags } from './config-flags.js'
import { stopOnSignal } from './signals.js'

const examples = `
Examples:
  ortserve serve model.onnx
  ortserve serve hf://Xenova/all-MiniLM-L6-v2
  ortserve serve resnet.onnx --handler image_classifier --extra-files index_to_name.json
  ortserve serve model.onnx --handler handler.ts --watch
  ortserve serve model.onnx --set inference_address=http://127.0.0.1:9000
  ortserve serve --ts-config config.properties --model-store models --models all`

export function addServeCommand(program: Command): void {
  const command = program.command('serve').description('run the server in the foreground')
  addSourceFlags(command)
    .option('--watch', 'reload a handler or a workflow when its files are saved')
    .addHelpText('after', examples)
    .action(serve)
}

async function serve(
  sources: string[],
  flags: SourceFlags & Pick<AppOptions, 'watch'>,
): Promise<void> {
  const load = () => loadConfig(flags, sources).then(requireSomethingToServe)
  await runServer(load, { ...extrasOf(sources, flags), watch: flags.watch })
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

const maxExampleCalls = 5

/** Runs until a signal stops it. `onReady` is called once the models are warm. */
export async function runServer(
  load: () => Promise<ServerConfig>,
  options: AppOptions,
  onReady?: (app: App) => void,
): Promise<void> {
  const { signal: stop } = stopOnSignal()
  // A terminal or a reader that has gone must not take the server with it.
  for (const output of [process.stdout, process.stderr]) output.on('error', () => {})
  const [config, { startApp }, { exampleCalls, pictureHint }] = await Promise.all([
    load(),
    import('../app.js'),
    import('./example-call.js'),
  ])
  let app: App
  try {
    app = await startApp(config, options, stop)
  } catch (error) {
    killIfExitHangs()
    if (stop.aborted) return
    throw error
  }
  const calls = exampleCalls(app, config)
  for (const call of calls.slice(0, maxExampleCalls)) app.logger.info(`Try it: ${call}`)
  const hint = pictureHint(app)
  if (hint !== undefined) app.logger.info(hint)
  const { management } = app.urls
  if (management.startsWith('http')) app.logger.info(`The console is at ${management}/console/`)
  onReady?.(app)
  if (!stop.aborted) await new Promise((resolve) => stop.addEventListener('abort', resolve))
  app.logger.info('Stopping, once the accepted requests are finished. Signal again to stop now.')
  await app.close().finally(killIfExitHangs)
}

const exitTimeoutMs = 20_000

/** A process cannot exit while a thread is in a native call or a blocked write; it can only be killed. */
function killIfExitHangs(): void {
  const kill = (): void => void process.kill(process.pid, 'SIGKILL')
  const giveUp = (): void => {
    const message =
      "A worker thread is stuck, or the log's reader is, so the server has to kill itself."
    write(2, `error: ${message}\n`, kill)
    setTimeout(kill, 100)
  }
  setTimeout(giveUp, exitTimeoutMs).unref()
}
