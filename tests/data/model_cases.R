# Writes model_cases.json: a synthetic sample, and what R's packages make of it.
# Run `Rscript model_cases.R` in this folder.
suppressMessages({library(survey); library(survival); library(brglm2); library(quantreg); library(MASS)})
set.seed(1)
n <- 240
d <- data.frame(a = round(rnorm(n), 3), b = rbinom(n, 1, 0.4), group = rep(1:40, each = 6))
lifetime <- rexp(n, exp(0.6 * d$a - 0.5 * d$b) / 10)
censoring <- runif(n, 0, 30)
d$time <- ceiling(pmin(lifetime, censoring))  # whole numbers, so that many are tied
d$event <- as.integer(lifetime <= censoring)
d$weight <- round(runif(n, 1, 4), 2)
d$stratum <- 2 * d$event + d$b
d$count <- rnbinom(n, size = 1.5, mu = exp(1 + 0.5 * d$a))
d$skewed <- round(d$a + (1 + d$b) * rlnorm(n), 4)
d$binary <- rbinom(n, 1, plogis(d$a - 1))
d$separated <- d$binary * (1 - d$b)
shares <- c(0.25, 0.15, 0.4, 0.2)

result <- function(fit) list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
survival <- Surv(time, event) ~ a + b
exact <- coxph.control(eps = 1e-11)
design <- svydesign(~1, weights = ~weight, data = d)
stratified <- postStratify(design, ~stratum, data.frame(stratum = 0:3, Freq = 1000 * shares))
firth <- function(formula, family) {
  result(glm(formula, family, d, method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 500))
}
counts <- glm.nb(count ~ a + b, d, control = glm.control(1e-13, 200))

jsonlite::write_json(list(
  data = as.list(d),
  shares = shares,
  efron = result(coxph(survival, d, robust = TRUE, control = exact)),
  breslow = result(coxph(survival, d, robust = TRUE, ties = "breslow", control = exact)),
  weighted = result(coxph(survival, d, weights = weight, robust = TRUE, control = exact)),
  grouped = result(coxph(survival, d, cluster = group, control = exact)),
  post_stratified = result(svycoxph(survival, stratified, control = exact)),
  firth = firth(binary ~ a + b, binomial),
  firth_separated = firth(separated ~ a + b, binomial),
  firth_poisson = firth(count ~ a + b, poisson),
  negative_binomial = list(coef = c(unname(coef(counts)), -log(counts$theta))),
  quantiles = lapply(c(0.1, 0.5, 0.75), function(tau) {
    table <- summary(rq(skewed ~ a + b, tau, d), se = "boot", R = 2000)$coefficients
    list(tau = tau, coef = unname(table[, 1]), se = unname(table[, 2]))
  })
), "model_cases.json", digits = 12, auto_unbox = TRUE)
