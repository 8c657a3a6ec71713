import { write } from 'node:fs'
import type { Command } from 'commander'
import type { App } from '../app.js'
import { ServeError } from '../core/errors.js'
import { addConfigFlags, type ConfigFlags, loadConfig } from './config-flags.js'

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

const mostExampleCalls = 5

export function addServeCommand(program: Command): void {
  const command = program
    .command('serve')
    .description('Run the server in the foreground')
    .argument('[sources...]', 'an .onnx file, an archive, a folder, hf://ORG/NAME or a URL')
    .option('--handler <name or file>', 'a built-in handler, or a JavaScript or TypeScript file')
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
  const stop = stopOnSignal()
  // A terminal or a reader that has gone must not take the server with it.
  for (const output of [process.stdout, process.stderr]) output.on('error', () => {})
  const [config, { startApp }, { exampleCalls }] = await Promise.all([
    loadConfig(flags, sources),
    import('../app.js'),
    import('./example-call.js'),
  ])
  if (
    (config.load_models ?? config.model_store ?? config.load_workflows) === undefined &&
    !config.enable_model_api
  ) {
    throw new ServeError(
      'USAGE',
      'There is nothing to serve',
      'Name a model, as in "ortserve serve model.onnx", or give --model-store or --ts-config.',
    )
  }
  const extraFiles = flags.extraFiles
    ?.split(',')
    .map((it) => it.trim())
    .filter((it) => it !== '')
  let app: App
  try {
    app = await startApp(config, { handler: flags.handler, extraFiles }, stop)
  } catch (error) {
    limitTheExit()
    if (stop.aborted) return
    throw error
  }
  const calls = exampleCalls(app, config)
  for (const call of calls.slice(0, mostExampleCalls)) app.logger.info(`Try it: ${call}`)
  if (!stop.aborted) await new Promise((resolve) => stop.addEventListener('abort', resolve))
  app.logger.info('Stopping, once the accepted requests are answered. Signal again to stop now.')
  await app.close().finally(limitTheExit)
}

const exitLimitMs = 20_000

/** A process cannot exit while a thread is in a native call or a blocked write; it can only be killed. */
function limitTheExit(): void {
  const kill = (): void => void process.kill(process.pid, 'SIGKILL')
  const giveUp = (): void => {
    const message =
      "A worker thread is stuck, or the log's reader is, so the server has to kill itself."
    write(2, `error: ${message}\n`, kill)
    setTimeout(kill, 100)
  }
  setTimeout(giveUp, exitLimitMs).unref()
}

/** Terminals and npm can deliver one Ctrl-C twice. */
const repeatedSignalMs = 500

/** The second signal is left to kill the process: `process.exit()` would abort it inside a run. */
function stopOnSignal(): AbortSignal {
  const controller = new AbortController()
  const signals = ['SIGINT', 'SIGTERM'] as const
  const stop = (): void => {
    controller.abort()
    setTimeout(() => {
      for (const signal of signals) process.off(signal, stop)
    }, repeatedSignalMs).unref()
  }
  for (const signal of signals) process.on(signal, stop)
  return controller.signal
}
