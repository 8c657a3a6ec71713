import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { workflowFolder } from '../support/workflows.js'

export const open = ['--disable-token-auth', '--enable-model-api']
const tools = `import { existsSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  const gate = async ({ modelDir }) => { while (!existsSync(modelDir + '/open')) await delay(5) }
  const kill = () => process.kill(process.pid, 'SIGKILL')`

/** A folder of the store, for a version that answers with `word`. */
export const version = (
  folder,
  name,
  number,
  word,
  { initialize = '() => {}', before = '', yaml } = {},
) =>
  modelFolder(`store/${folder}`, {
    name,
    version: number,
    yaml,
    handler: `${tools}
      export default { initialize: ${initialize}, async handle(all, context) { ${before}; return all.map(() => '${word}') } }`,
  })
export const pair = (name, second) => ({
  ...version(`${name}1`, name, '1.0', 'v1'),
  ...version(`${name}2`, name, '2.0', 'v2', second),
})
export const flow = (folder, word) =>
  workflowFolder(folder, 'dag: {a: []}', `export const a = () => '${word}'`)

/** `restart` kills it, and starts it with the same arguments unless it is given others. */
export async function start(t, args, options) {
  const server = await serve(
    t,
    [...open, '--model-store', 'store', '--set', 'default_workers_per_model=1', ...args],
    options,
  )
  return Object.assign(server, {
    async restart(next = args, more = {}) {
      await server.stop('SIGKILL')
      return start(t, next, { cwd: server.cwd, ...more })
    },
    async calls(...lines) {
      for (const line of lines) {
        const { status, text } = await server.manage(...line.split(' '))
        if (status >= 300) throw new Error(`${line}: ${text}`)
      }
    },
    says: async (model) => (await server.predict(model, 'x')).text,
    versions: async (model) =>
      (await server.manage('GET', `/models/${model}/all`)).body.map?.((it) => it.modelVersion) ??
      [],
  })
}
