import { join } from 'node:path'
import t from 'tap'
import { serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'
import {
  answerBy,
  answering,
  keepCalling,
  sendFeedback,
  submit,
  untilOver,
} from '../support/deploying.js'
import { modelFolder, projectRoot, writeFiles } from '../support/files.js'
import { asJob, jobStatus, release, untilNoted, workflowFolder } from '../support/workflows.js'
import { accessibilityFaults, launchBrowser, openConsole } from './support/browser.js'

const markup = '<img src=x onerror=alert(1)>"&?#%'
/** The server rejects markup in a name, but not in a version or a source. */
const longName = `constructor.${'w'.repeat(70)}`
const digits = join(projectRoot, 'model-store/digits')
const oneWorker = 'minWorkers: 1'
const files = {
  ...modelFolder('echo', { handler: answering('body'), yaml: oneWorker }),
  ...modelFolder('echo2', { name: 'echo', handler: answering("'second'"), yaml: oneWorker }),
  ...modelFolder('<b>odd', {
    name: longName,
    version: markup,
    yaml: oneWorker,
    handler: `export default { handle: ([{ body }]) => [
      body === 'id' ? { ids: [9007199254740993n], note: '[a,  {b}]' }
        : body.startsWith('!') ? new Error(body) : body] }`,
  }),
  ...workflowFolder(
    'flow',
    'models: {timeout-ms: 600000}\ndag: {check: [finish]}',
    `export function check({ body }) {
       if (body.includes('bad')) throw refusal(422, 'Not that')
       return String(body)
     }
     export async function finish({ body }) {
       if (body.includes('wait')) note(body), await gate(body)
       return body + '!'
     }`,
  ),
}

const [browser, server] = await Promise.all([
  launchBrowser(t),
  serve(
    t,
    [
      ...[...openApi, '--models', 'echo', '<b>odd', digits],
      ...['--workflow-store', '.', '--set', 'load_workflows=flow'],
    ],
    { files },
  ),
])
const { body: submitted } = await submit(server, {
  name: 'echo',
  source: 'echo2',
  samples: ['a'],
  stress: false,
  profile: { concurrency: [1, 2, 4], requests: 10, batchSizes: [1], workers: [1] },
  rollout: { percent: 10, shadow: false, canary: false },
})
const { page, faults } = await openConsole(t, browser, server)
await untilOver(server, submitted.id)

const card = (name, on = page) => on.getByRole('region', { name, exact: true })
const row = (text, within = page) => within.getByRole('row').filter({ hasText: text })
const shows = (within, text) => within.getByText(text).first().waitFor()
const hasFocus = (locator) => locator.evaluate((it) => it === document.activeElement)

async function visit(place, on = page) {
  await on.evaluate((hash) => {
    location.hash = hash
  }, `#/${place}`)
  await on.evaluate(() => new Promise(requestAnimationFrame))
  await on.locator('.page :is(.card, .table, .empty, .notice)').first().waitFor()
}

/** The page reads again whenever its tab comes into view. */
const pollNow = (on = page) =>
  on.evaluate(() => document.dispatchEvent(new Event('visibilitychange')))

async function tryWith(kind, input, on = page) {
  const form = card('Try it', on)
  await form.getByRole('radio', { name: kind }).check()
  if (kind === 'Image') await form.getByLabel('File').setInputFiles(input)
  else await form.getByRole('textbox', { name: 'Input' }).fill(input)
  await Promise.all([
    on.waitForResponse(/\/inference\//),
    form.getByRole('button', { name: 'Send' }).click(),
  ])
  await form.getByRole('status').filter({ hasText: 'Working' }).waitFor({ state: 'detached' })
  return form.locator('pre, [role=alert]').textContent()
}

async function tabTo(locator) {
  for (let presses = 0; !(await hasFocus(locator)); presses++) {
    if (presses === 40) throw new Error(`The keyboard does not reach ${locator}`)
    await page.keyboard.press('Tab')
  }
}

t.test('models are listed, and their charts follow the traffic', async (t) => {
  t.equal(page.url(), `${server.management}/console/`)
  await pollNow()
  await shows(row('echo'), '1.0, 2.0')
  await page.getByRole('link', { name: 'echo' }).click()
  const stop = keepCalling(() => server.predict('echo', 'x'), 1)
  for (const [title, legend] of [
    ['Requests a second', /^all [1-9]/],
    ['Latency, ms', /^p99 \d/],
    ['Queue', /^waiting \d/],
    ['Batch size', /^mean 1$/],
  ])
    await shows(page.getByRole('figure', { name: title }), legend)
  await stop()
  t.equal(await page.locator('figure canvas').count(), 4)
  t.equal(await page.title(), 'echo · ortserve')
  const [{ id }] = (await server.describe('echo/2.0')).workers
  await shows(row(id, card('Version 2.0')), 'cpu')
  await shows(card('Version 1.0'), /^Off$/)
  t.strictSame(faults.splice(0), [])
})

t.test('a keyboard alone scales and shifts traffic, and polls leave a form be', async (t) => {
  await visit('jobs')
  await page.reload()
  await tabTo(page.getByRole('link', { name: 'Models' }))
  await page.keyboard.press('Enter')
  await tabTo(page.getByRole('link', { name: 'echo' }))
  await page.keyboard.press('Enter')
  const weight = page.getByLabel('Weight of 1.0')
  await tabTo(weight)
  t.equal(await weight.evaluate((it) => getComputedStyle(it).outlineStyle), 'solid')
  await page.keyboard.type('30')
  await server.manage('PUT', '/models/echo/traffic', { body: { weights: { '1.0': 1, '2.0': 1 } } })
  await pollNow()
  await shows(card('Traffic'), '50%')
  t.strictSame([await weight.inputValue(), await hasFocus(weight)], ['30', true])
  await page.keyboard.press('Tab')
  await page.keyboard.type('70\n')
  await shows(page, 'Traffic now goes 30% to 1.0, 70% to 2.0.')
  t.strictSame((await server.manage('GET', '/models/echo/traffic')).body.weights, {
    '1.0': 30,
    '2.0': 70,
  })

  const second = card('Version 2.0')
  await tabTo(second.getByLabel('Min workers'))
  await page.keyboard.type('2\n')
  await shows(second.getByRole('alert'), 'max_worker cannot be less than min_worker.')
  await page.keyboard.press('Tab')
  await page.keyboard.type('2\n')
  await shows(second, 'Workers scaled to 2')
  t.equal(await second.locator('tbody tr').count(), 2)
  t.equal((await server.describe('echo/1.0')).workers.length, 1)

  await tabTo(page.getByRole('textbox', { name: 'Input' }))
  await page.keyboard.type('by keyboard')
  await tabTo(page.getByLabel('Send to'))
  await page.keyboard.press('ArrowDown')
  await page.keyboard.press('Tab')
  await page.keyboard.press('Enter')
  await shows(card('Response'), 'by keyboard')
  t.strictSame(faults.splice(0), ['400'])
})

t.test('a model is tried with JSON or an image', async (t) => {
  t.equal(await tryWith('JSON', '{"a":[1,2],"b":{}}'), '{\n  "a": [1, 2],\n  "b": {}\n}')
  await shows(card('Try it'), '200 from version 1.0')
  await visit('models/digits')
  t.ok(await page.getByRole('radio', { name: 'Image' }).isChecked())
  t.match(await tryWith('Image', join(digits, 'sample.png')), /"3": 0\.99/)
  await page.getByAltText('The input').evaluate((image) => image.decode())
  t.strictSame(faults.splice(0), [])
})

t.test('names, outputs and errors stay text', async (t) => {
  await visit('models')
  await shows(row(longName), markup)
  await page.getByRole('link', { name: longName }).click()
  const version = card(`Version ${markup}`)
  await shows(version, '<b>odd')
  await version.getByRole('button', { name: 'Scale' }).click()
  await shows(version.getByRole('status'), `version: ${markup}`)
  t.equal(await tryWith('Text', markup), markup)
  t.match(await tryWith('Text', 'id'), '[9007199254740993],\n  "note": "[a,  {b}]"')
  t.equal(await tryWith('Text', `!${markup}`), `503 · Prediction failed!${markup}`)
  t.equal(await page.locator('main img').count(), 0)
  t.strictSame(faults.splice(0), ['503'])
})

t.test('a name in a link stays text too', async (t) => {
  const { page, faults } = await openConsole(t, browser, server)
  await visit(`models/${encodeURIComponent(markup)}`, page)
  await shows(page.getByRole('alert'), `Model not found: ${markup}`)
  t.equal(await page.getByRole('heading', { level: 1 }).textContent(), markup)
  t.equal(await page.locator('main img').count(), 0)
  await visit('workflows/.', page)
  await shows(page.getByRole('alert'), 'The console cannot show this page.')
  await page.getByRole('link', { name: 'Models' }).click()
  await shows(row('echo', page), '1.0, 2.0')
  t.strictSame([...new Set(faults)], ['404'])
})

t.test('a chart has true times from its first point, and a gap for an outage', async (t) => {
  const { page } = await openConsole(t, browser, server)
  await page.addInitScript(() => {
    const { fillText } = CanvasRenderingContext2D.prototype
    window.labels = []
    CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
      window.labels.push(text)
      fillText.call(this, text, ...place)
    }
  })
  const reads = []
  await page.goto('about:blank')
  await page.route('**/stats', (read) => reads.push(read))
  await page.goto(`${server.management}/console/#/models/echo`)
  const nextRead = () => until(() => reads.shift())
  const rates = page.getByRole('figure', { name: 'Requests a second' })
  await (await nextRead()).continue()
  await (await nextRead()).continue()
  await shows(rates, /^all 0$/)
  await (await nextRead()).abort()
  await shows(page, 'offline')
  const times = (await page.evaluate(() => window.labels)).filter((it) => it.includes(':'))
  t.ok(times.length > 0 && times.every((it, at) => it !== times[at + 1]), times.join())
  await (await nextRead()).continue()
  await shows(rates, /^all –$/)
  t.equal(await page.getByRole('alert').count(), 0)
})

t.test('a model that is unloaded stops looking alive', async (t) => {
  const { page } = await openConsole(t, browser, server)
  await visit('models/digits', page)
  await server.manage('DELETE', '/models/digits')
  await pollNow(page)
  await shows(page.getByRole('alert'), 'Model not found: digits')
  t.notOk(await card('Version 1.0', page).isVisible())
})

t.test('a workflow is a graph with the time and errors of each node', async (t) => {
  await page.getByRole('link', { name: 'Workflows' }).click()
  await page.getByRole('link', { name: 'flow', exact: true }).click()
  t.equal(await tryWith('Text', 'good'), 'good!')
  t.match(await tryWith('Text', 'bad'), /422 · Not that.*check/)
  await pollNow()
  const graph = page.getByRole('img', { name: 'The graph of the nodes' })
  await shows(graph, '1 error')
  t.match(await graph.locator('.node').allTextContents(), [
    /^check.*\d m?s1 error$/,
    /^finish.*\d m?s0 errors$/,
  ])
  t.equal(await graph.locator('.edge').count(), 1)
  await card('Workers').getByLabel('Max workers').fill('2')
  await card('Workers').getByRole('button').click()
  await shows(card('Workers'), 'Workers scaled')
  t.equal((await server.describe('flow__check')).maxWorkers, 2)
  await page.getByRole('link', { name: 'check' }).click()
  await card('Traffic').waitFor()
  t.strictSame(faults.splice(0), ['422'])
})

t.test('jobs show their progress, and one is cancelled', async (t) => {
  await page.getByRole('link', { name: 'Jobs' }).click()
  await shows(page, 'Prefer: respond-async')
  const { id } = (await server.run('flow', 'wait', asJob)).body
  await untilNoted(server, 'wait')
  await pollNow()
  const job = row(id.slice(0, 8))
  await shows(job, '1 of 2 · finish is running')
  await tabTo(job.getByRole('button', { name: 'Cancel' }))
  await server.predict('echo', 'later', asJob)
  await pollNow()
  await shows(row('echo'), 'succeeded')
  await page.keyboard.press('Enter')
  await shows(job, 'cancelled')
  t.equal((await jobStatus(server, id)).status, 'cancelled')
  t.ok(await hasFocus(page.locator('.table')), 'the focus stays near the button that went')
  release(server, 'wait')
  await page.getByLabel('Status').selectOption('succeeded')
  await job.waitFor({ state: 'detached' })
  await server.run('flow', 'wait-on', asJob)
  t.strictSame(faults.splice(0), [`Cancel job ${id.slice(0, 8)}? This cannot be undone.`])
})

t.test('a deployment shows its stages, its curve and its ratings', async (t) => {
  const by = (version) => answerBy(server, 'echo', version)
  await sendFeedback(server, 'echo', await by('2.0'), await by('1.0'))
  const failed = (await submit(server, { name: 'lost', source: 'nowhere' })).body
  const { error } = await untilOver(server, failed.id)
  await page.getByRole('link', { name: 'Deployments' }).click()
  await shows(row('lost'), 'fetch failed')
  await page.getByRole('link', { name: 'echo 2.0' }).click()
  await shows(row('profile', card('Stages')), 'succeeded')
  await card('Profile').locator('canvas').nth(1).waitFor()
  t.equal(await card('Profile').locator('tbody tr').count(), 3)
  const { traffic } = (await server.manage('GET', `/deployments/${submitted.id}`)).body
  await shows(card('Traffic and ratings'), Math.round(traffic.rating).toLocaleString('en'))
  await visit(`deployments/${failed.id}`)
  await shows(page.getByRole('alert'), error)
  await shows(row('rollout', card('Stages')), 'not reached')
  t.equal(await card('Profile').count(), 0)
  t.strictSame(faults.splice(0), [])
})

t.test('each page passes axe in light and dark, and fits 360 pixels', async (t) => {
  const places = ['models', 'workflows', 'workflows/flow', 'jobs', 'deployments']
  const backgrounds = new Set()
  for (const place of [...places, `models/${longName}`, `deployments/${submitted.id}`]) {
    await visit(place)
    for (const [colorScheme, width] of [
      ['light', 1200],
      ['dark', 360],
    ]) {
      await page.emulateMedia({ colorScheme })
      await page.setViewportSize({ width, height: 800 })
      t.strictSame(await accessibilityFaults(page), [], `${place}, ${colorScheme}`)
      t.equal(await page.evaluate(() => document.documentElement.scrollWidth), width)
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor))
    }
  }
  t.equal(backgrounds.size, 2)
  t.strictSame(faults.splice(0), [])
})

t.test('a server that is gone is reported, and the page stays', async (t) => {
  await server.stop('SIGKILL')
  await pollNow()
  await shows(page.getByRole('alert'), 'The server does not respond.')
  t.ok(await card('Stages').isVisible())
  await page.evaluate(() => scrollTo(0, document.body.scrollHeight))
  t.ok((await page.getByRole('alert').boundingBox()).y >= 0, 'the notice stays in view')
  await Promise.all([
    page.waitForEvent('requestfailed', (request) => request.url().includes('/jobs')),
    page.getByRole('link', { name: 'Jobs' }).click(),
  ])
  await page.evaluate(() => new Promise(requestAnimationFrame))
  t.equal(await page.getByRole('alert').count(), 1)
  await page.close()
})

t.test('with tokens on, it asks for each key and keeps it in the tab', async (t) => {
  const keys = { inference: 'inference-0123456789', management: 'management-0123456789' }
  const args = ['--model-store', '.', '--enable-model-api', '--set', 'key_file=keys.json']
  const locked = await serve(t, args, { files: { ...files, 'keys.json': keys } })
  const { page, faults } = await openConsole(t, browser, locked)
  const field = page.getByLabel('Management key')
  async function signIn(key) {
    await field.fill(key)
    await field.press('Enter')
  }
  await field.waitFor()
  t.ok(await hasFocus(field))
  await signIn(keys.inference)
  await shows(page.getByRole('alert'), /Token Authorization failed/)
  t.strictSame(await accessibilityFaults(page), [])
  await signIn(keys.management)
  await shows(page, 'No models yet')
  for (const section of ['workflows', 'deployments']) {
    await visit(section, page)
    await shows(page, `No ${section} yet`)
  }

  const asManager = { headers: { authorization: `Bearer ${keys.management}` } }
  await locked.manage('POST', '/models?url=echo&initial_workers=1', asManager)
  await page.reload()
  await visit('models/echo', page)
  t.match(await tryWith('Text', 'hello', page), /need the inference key/)
  await page.getByLabel('Inference key').fill(keys.management)
  t.match(await tryWith('Text', 'hello', page), /Token Authorization failed.*inference/)
  await page.getByLabel('Inference key').fill(keys.inference)
  t.equal(await tryWith('Text', 'hello', page), 'hello')
  const stored = () => page.evaluate(() => Object.values(sessionStorage).sort())
  t.strictSame(await stored(), Object.values(keys))
  t.strictSame(await page.context().storageState(), { cookies: [], origins: [] })

  writeFiles(locked.cwd, { 'keys.json': { ...keys, management: 'rotated-0123456789' } })
  await until(async () => (await locked.manage('GET', '/stats', asManager)).status === 400)
  await pollNow(page)
  await signIn('rotated-0123456789')
  t.equal(await page.getByRole('textbox', { name: 'Input' }).inputValue(), 'hello')

  await page.getByRole('button', { name: 'Sign out' }).click()
  await field.waitFor()
  t.strictSame(await stored(), [])
  t.strictSame([...new Set(faults)], ['400'])
})
