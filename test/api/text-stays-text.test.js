import t from 'tap'
import { call, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { modelFolder } from '../support/files.js'

const nasty = 'a"} 1\nforged{x="\\\r\n\u001b[31m../é'
const handler = `export default { handle([{ body }], { metrics, logger }) {
  metrics.counter('seen_total', 1, { word: body })
  logger.info(body)
  return ['fine']
} }`

t.test('names, versions and ids stay text in logs, headers, labels and paths', async (t) => {
  const version = '1"} 1'
  const files = modelFolder('m', { version, handler })
  const server = await serve(t, [...openApi, '--models', 'm'], { files })
  const id = '"}, {"level":"error" <script> %0d%0a'
  const response = await server.predict('m', nasty, { headers: { 'x-request-id': id } })
  t.equal(response.headers.get('x-request-id'), id)
  t.match(await server.logged(({ msg }) => msg === nasty), {
    level: 'info',
    requestId: id,
    version,
  })

  const inPath = encodeURIComponent(nasty)
  t.equal((await server.predict(inPath, '')).body.message, `Model not found: ${nasty}`)
  t.equal((await call(`${server.inference}/jobs/${inPath}`)).status, 404)
  t.equal((await server.manage('POST', `/models?url=m&model_name=${inPath}`)).status, 400)

  const sample = /^\w+(\{(\w+="(?:[^"\\\n]|\\["\\n])*",?)*\})? \S+$/
  const lines = (await server.scrape()).split('\n').filter((line) => !/^(#|$)/.test(line))
  t.strictSame(
    lines.filter((line) => !sample.test(line) || line.startsWith('forged')),
    [],
  )
  t.ok(lines.some((line) => line.startsWith('seen_total{')))
  await server.stop()
  t.strictSame(
    server.logs.filter(({ unstructured }) => unstructured),
    [],
  )
})
