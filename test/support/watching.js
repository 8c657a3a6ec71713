import { mkdirSync, renameSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { serve } from './cli.js'
import { dedent, writeFiles } from './files.js'

/** Starts `ortserve serve ARGS --watch`, with ways to save files as editors do. */
export async function serveWatching(t, args, options) {
  const server = await serve(t, [...args, '--watch'], { until: /^Try it|^The console/, ...options })
  /** The first record from now on whose message matches. */
  server.next = (pattern) => {
    const from = server.logs.length
    return server.logged((it) => pattern.test(it.msg) && server.logs.indexOf(it) >= from)
  }
  const outcomeOf = async (write) => {
    const logged = server.next(/^(Reloaded|Not reloaded)/)
    write()
    return (await logged).msg
  }
  /** These two resolve with what the log says of the reload. */
  server.save = (files) => outcomeOf(() => writeFiles(server.cwd, files))
  server.saveByRename = (name, text) =>
    outcomeOf(() => {
      const path = join(server.cwd, name)
      mkdirSync(dirname(path), { recursive: true })
      writeFileSync(`${path}.tmp`, dedent(text))
      renameSync(`${path}.tmp`, path)
    })
  server.reloads = () => server.logs.filter(({ msg }) => msg?.startsWith('Reloading')).length
  return server
}

/** Calls from two clients until the result is called. That gives each status and text that came. */
export function keepCalling(call) {
  const seen = new Set()
  let isOver = false
  const clients = [1, 2].map(async () => {
    while (!isOver) {
      const { status, text } = await call()
      seen.add(`${status} ${text}`)
      await new Promise((resolve) => setTimeout(resolve, 5))
    }
  })
  return async () => {
    isOver = true
    await Promise.all(clients)
    return [...seen].sort()
  }
}
