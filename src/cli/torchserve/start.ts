import { existsSync, rmSync } from 'node:fs'
import type { ServerConfig } from '../../base/config/server-config.js'
import { isFolderSync } from '../../base/system/files.js'
import { type ConfigFlags, loadConfig, missingStore, namedConfigFile } from '../config-flags.js'
import { runServer } from '../run-server.js'
import { reportReady, startInBackground } from './background.js'
import { claimPidFile, requireNoServer } from './pid-file.js'
import { Refusal } from './refusal.js'

export interface StartFlags extends ConfigFlags {
  readonly foreground?: boolean
  /** Set in the process that a start in the background leaves. */
  readonly detachedAs?: string
}

export async function start(flags: StartFlags, args: readonly string[]): Promise<void> {
  await requireNoServer()
  checkPaths(flags)
  if (!flags.foreground && flags.detachedAs === undefined) return startInBackground(args)

  process.env.LOG_LOCATION ||= 'logs'
  const releasePidFile = await claimPidFile()
  process.once('exit', releasePidFile)
  await runServer({
    loadConfig: () => loadConfig(flags).then(requireStore),
    onReady({ keyFile }) {
      if (keyFile !== undefined) process.once('exit', () => rmSync(keyFile, { force: true }))
      process.stdout.write('Model server started.\n', () => {
        if (flags.detachedAs !== undefined) reportReady()
      })
    },
  })
}

function checkPaths(flags: ConfigFlags): void {
  const { TEMP } = process.env
  if (TEMP && !isFolderSync(TEMP)) {
    throw new Refusal(`Invalid temp directory: ${TEMP}, please check TEMP environment variable.`)
  }
  const file = namedConfigFile(flags)
  if (file !== undefined && !existsSync(file)) {
    throw new Refusal(`--ts-config file not found: ${file}`)
  }
  const missing = missingStore(flags)
  if (missing !== undefined) throw new Refusal(missing)
}

function requireStore(config: ServerConfig): ServerConfig {
  const { model_store: modelStore } = config
  const problem =
    modelStore === undefined
      ? 'Missing mandatory parameter --model-store'
      : missingStore({ modelStore })
  if (problem !== undefined) throw new Refusal(problem)
  return config
}
