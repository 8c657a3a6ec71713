// Models and a workflow whose jobs can be held, and a server that restarts on them.
import { serve } from '../../support/cli.js'
import { openApi, until } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import {
  asJob,
  handlerTools,
  jobStatus,
  untilNoted,
  withKey,
  workflowFolder,
} from '../../support/workflows.js'

export const functions = `export const a = ({ body }) => (note('a ' + body), { word: body, values: Float32Array.of(1, 2) })
  export const quick = ({ body }) => (note('quick ' + body.word), body.values)
  export async function slow({ body }) { note('slow ' + body.word); await gate('slow'); return body.word }
  export const join = ({ fields }) => (note('join ' + fields.slow), [fields.slow, fields.quick.constructor.name])`
export const spec =
  'models: {timeout-ms: 600000}\ndag: {a: [quick, slow], quick: [join], slow: [join]}'
export const files = {
  'a.onnx': affine(),
  ...modelFolder('v1', { name: 'm', version: '1.0', onnx: affine({ scale: 1 }) }),
  ...modelFolder('v2', { name: 'm', version: '2.0', onnx: affine({ scale: 2 }) }),
  ...modelFolder('gated', {
    handler: `${handlerTools} export default { async handle([{ body }]) { note('gated ' + body); await gate('slow'); return [body] } }`,
  }),
  ...workflowFolder('w', spec, functions),
}
export const restart = async (t, server, args = [], signal = 'SIGKILL') => {
  await server.stop(signal)
  return serve(t, [...openApi, ...args], { cwd: server.cwd })
}
export const modelNames = async (server) =>
  (await server.manage('GET', '/models')).body.models.map(({ modelName }) => modelName)

export async function startWithJobUnderWay(t) {
  const server = await serve(t, openApi, { files })
  await server.manage('POST', '/workflows?url=w')
  const { id } = (
    await server.run('w', 'x', { headers: { ...asJob.headers, ...withKey('k').headers } })
  ).body
  await untilNoted(server, 'slow x')
  await until(async () =>
    (await jobStatus(server, id)).nodes.some(
      ({ name, state }) => name === 'quick' && state === 'succeeded',
    ),
  )
  return { server, id }
}
