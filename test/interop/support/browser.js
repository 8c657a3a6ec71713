import axe from 'axe-core'
import { chromium } from 'playwright-core'
import { chromiumProgram } from './programs.js'

/** Headless Chromium, which closes when the test ends. */
export async function launchBrowser(t) {
  const { path, env } = await chromiumProgram()
  const browser = await chromium.launch({
    executablePath: path,
    env: { ...process.env, ...env },
    // Chromium's own services would look up Google's hosts.
    args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--disable-gpu'],
  })
  t.teardown(() => browser.close())
  return browser
}

/**
 * Opens a server's console in a tab with storage of its own. `faults` gathers each request to another
 * origin, each dialog (which it accepts), and each error or warning in the browser's console.
 */
export async function openConsole(t, browser, server, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1200, height: 800 }, ...options })
  t.teardown(() => context.close())
  const page = await context.newPage()
  page.setDefaultTimeout(60_000)
  const faults = []
  page.on('request', (request) => {
    if (new URL(request.url()).origin !== server.management) faults.push(request.url())
  })
  page.on('console', (message) => {
    if (!['error', 'warning'].includes(message.type())) return
    // Chromium itself reports each response that is not a success.
    faults.push(/responded with a status of (\d+)/.exec(message.text())?.[1] ?? message.text())
  })
  page.on('pageerror', (error) => faults.push(error.stack))
  page.on('dialog', (dialog) => {
    faults.push(dialog.message())
    return dialog.accept()
  })
  await page.goto(`${server.management}/console`)
  return { page, faults }
}

/** What axe-core finds wrong with the page as it is. */
export async function accessibilityFaults(page) {
  // The page's policy lets no script be added, but the debugger may evaluate one.
  if (await page.evaluate(() => window.axe === undefined)) await page.evaluate(axe.source)
  const { violations } = await page.evaluate(() =>
    window.axe.run({ preload: false, resultTypes: ['violations'] }),
  )
  return violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))
}
