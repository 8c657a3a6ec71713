// Versions of one model, and calls that divide their traffic and compare their responses.

import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { answerBy, answering, sendFeedback } from '../../support/deploying.js'
import { modelFolder } from '../../support/files.js'

export const versions = { one: '1.0', two: '2.0', three: 'trois é' }
export const files = Object.assign(
  {},
  ...Object.entries(versions).map(([folder, version]) =>
    modelFolder(folder, {
      name: 'm',
      version,
      handler: answering(`body === 'bad' ? new Error('No') : '${folder}'`),
    }),
  ),
)

export async function serveVersions(t, folders = ['one', 'two']) {
  const server = await serve(t, openApi, { files })
  for (const folder of folders)
    await server.manage('POST', `/models?url=${folder}&initial_workers=1`)
  return server
}

export const setTraffic = (server, body) => server.manage('PUT', '/models/m/traffic', { body })
export const report = async (server) => (await server.manage('GET', '/models/m/traffic')).body
export const statuses = async (server) =>
  (await report(server)).versions.map(({ status }) => status).join()

export async function responsesOf(server, count, headersAt = () => ({})) {
  const responses = []
  for (let at = 0; at < count; at++) {
    const { text, headers } = await server.predict('m', 'x', { headers: headersAt(at) })
    responses.push(`${text} ${decodeURIComponent(headers.get('x-model-version'))}`)
  }
  return responses
}

/** New responses of these versions. */
export const pairOf = (server, ...versions) =>
  Promise.all(versions.map((it) => answerBy(server, 'm', it)))
export const judge = (server, pair) => sendFeedback(server, 'm', ...pair)
export const judgeNew = async (server, ...versions) =>
  judge(server, await pairOf(server, ...versions))
