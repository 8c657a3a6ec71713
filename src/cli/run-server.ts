import { write } from 'node:fs'
import type { App, startApp } from '../app.js'
import type { ServerConfig } from '../base/config/server-config.js'

export interface ServerRun {
  loadConfig(): Promise<ServerConfig>
  readonly extras?: Parameters<typeof startApp>[1]
  /** Called once the models are warm. */
  onReady?(app: App): void
}

const mostExampleCalls = 5

/** Runs the server in this process, until a signal stops it. */
export async function runServer({ loadConfig, extras = {}, onReady }: ServerRun): Promise<void> {
  const stop = stopOnSignal()
  // A terminal or a reader that has gone must not take the server with it.
  for (const output of [process.stdout, process.stderr]) output.on('error', () => {})
  const [config, { startApp }, { exampleCalls, pictureHint }] = await Promise.all([
    loadConfig(),
    import('../app.js'),
    import('./example-call.js'),
  ])
  let app: App
  try {
    app = await startApp(config, extras, stop)
  } catch (error) {
    limitTheExit()
    if (stop.aborted) return
    throw error
  }
  const calls = exampleCalls(app, config)
  for (const call of calls.slice(0, mostExampleCalls)) app.logger.info(`Try it: ${call}`)
  const hint = pictureHint(app)
  if (hint !== undefined) app.logger.info(hint)
  const { management } = app.urls
  if (management.startsWith('http')) app.logger.info(`The console is at ${management}/console/`)
  onReady?.(app)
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
